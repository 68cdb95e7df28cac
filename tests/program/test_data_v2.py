"""Training and predicting with unanswerable questions, against tests/reference/squad/decoding.py."""

import json

import pytest
from question_files import FIXTURES, MODEL, convert, write

QUESTIONS = FIXTURES / "squad" / "v2-questions.jsonl"
EXPECTED = json.loads((FIXTURES / "squad" / "v2-expected.json").read_text())
FLAGS = EXPECTED["flags"]


def predict(squadtrain, questions, *flags):
    outcome = squadtrain(
        "predict",
        "--model",
        MODEL,
        "--dev-file",
        questions,
        "--output-dir",
        "out",
        *FLAGS,
        *EXPECTED["decoding_flags"],
        *flags,
    )
    names = ("predictions", "nbest_predictions", "null_odds")
    return outcome.result, *(json.loads((squadtrain.folder / "out" / f"{name}.json").read_text()) for name in names)


def test_labels_and_the_first_loss(squadtrain):
    windows = convert(squadtrain, QUESTIONS, *FLAGS).windows
    assert [[window["start_position"], window["end_position"]] for window in windows] == EXPECTED["labels"]
    one_step = ("--batch-size", len(windows), "--max-steps", 1, "--log-steps", 1, "--dropout", 0)
    squadtrain("train", "--model", MODEL, "--train-file", QUESTIONS, "--output-dir", "run", *FLAGS, *one_step)
    logged = json.loads((squadtrain.folder / "run" / "metrics.jsonl").read_text().splitlines()[0])
    assert logged["loss"] == pytest.approx(EXPECTED["loss"], rel=1e-4)


@pytest.mark.asan
def test_nbest_lists_and_null_odds(squadtrain):
    result, _, lists, odds = predict(squadtrain, QUESTIONS)
    assert odds == pytest.approx(EXPECTED["null_odds"], abs=1e-4)
    assert list(lists) == list(EXPECTED["nbest"])
    for key, expected in EXPECTED["nbest"].items():
        found = [[entry[name] for name in ("text", "probability", "start_logit", "end_logit")] for entry in lists[key]]
        assert found == [pytest.approx(entry, abs=1e-4) for entry in expected]
    assert result["f1"] == pytest.approx(EXPECTED["f1_at_zero"])


def test_the_best_threshold(squadtrain):
    result, answers, _, _ = predict(squadtrain, QUESTIONS, "--null-threshold", "best")
    assert result["f1"] == pytest.approx(EXPECTED["best_f1"])
    assert result["best_f1_thresh"] == pytest.approx(EXPECTED["best_threshold"], abs=1e-4)
    withheld = {key for key, odds in EXPECTED["null_odds"].items() if odds > EXPECTED["best_threshold"]}
    assert {key for key, text in answers.items() if not text} == withheld != set()
    scored = squadtrain("score", "--dev-file", QUESTIONS, "--predictions", "out/predictions.json").result
    assert (scored["f1"], scored["exact_match"]) == (result["f1"], result["exact_match"])


def test_a_file_without_answers_is_predicted_and_not_scored(squadtrain):
    rows = [
        {"id": i, "question": "Who?", "context": context, "answers": []} for i, context in enumerate(["ox", "a", ""])
    ]
    result, answers, _, _ = predict(squadtrain, write(squadtrain, rows))
    assert "f1" not in result and "exact_match" not in result
    assert answers["0"] in ("o", "x", "ox") and (answers["1"], answers["2"]) == ("a", "")
