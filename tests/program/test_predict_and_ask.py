"""Answers from a saved model, for a file or for single questions."""

import json
import shutil

import pytest
from training import MODELS, job, train, tree, write_questions

WINDOWS = ("--max-seq-length", 40, "--max-query-length", 12, "--doc-stride", 16)


def predict(program, folder, *extra, model=MODELS / "bert", **options):
    job(program)
    outcome = program("predict", "--model", model, "--dev-file", "dev.jsonl", "--output-dir", folder, *extra, **options)
    return outcome.result, json.loads((program.folder / folder / "nbest_predictions.json").read_text())


def dev_rows(program):
    return [json.loads(line) for line in (program.folder / "dev.jsonl").read_text().splitlines()]


@pytest.mark.asan
@pytest.mark.tsan
def test_all_replicas_give_the_answers_of_one(squadtrain):
    flags = (*WINDOWS, "--max-tokens", 60, "--threads", 1)
    one = predict(squadtrain, "one", *flags)[1]
    result, three = predict(squadtrain, "three", *flags, "--device", "cpu", "-g", 3)
    assert three == one and (result["replicas"], result["total"]) == (3, 6)


def test_n_best_size_and_max_answer_length(squadtrain):
    def texts(*flags):
        return [[entry["text"] for entry in entries] for entries in predict(squadtrain, "out", *flags)[1].values()]

    assert max(map(len, texts("--n-best-size", 3))) == 3
    assert any(" " in text for entries in texts() for text in entries)
    assert all(" " not in text for entries in texts("--max-answer-length", 1) for text in entries)


def test_the_saved_settings_are_used_unless_a_flag_beats_them(squadtrain):
    run = train(squadtrain, "run", "--max-steps", 2, "--n-best-size", 2, dev=True)
    assert predict(squadtrain, "saved", model="run")[1] == json.loads((run.path / "nbest_predictions.json").read_text())
    assert predict(squadtrain, "wider", "--max-seq-length", 200, model="run")[0]["windows"] == 6


def test_the_best_null_threshold_is_saved_with_the_model(squadtrain, tmp_path):
    job(squadtrain)
    rows = dev_rows(squadtrain)
    for row in rows[:3]:
        row["answers"] = {"text": [], "answer_start": []}
    (tmp_path / "dev.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = train(squadtrain, "run", "--max-steps", 2, "--null-threshold", "best", dev=True)
    saved = json.loads((run.path / "config.json").read_text())["squadtrain"]
    assert saved["allow_no_answer"] and saved["null_threshold"] == run.summary["null_threshold"] != 0
    assert predict(squadtrain, "again", model="run")[0]["f1"] == run.summary["f1"] == run.summary["best_f1"]
    reply = squadtrain("ask", "--model", "run", "--context", "in 12", "when?", "--null-threshold", -99).result
    assert (reply["answer"], reply["start"], reply["end"]) == ("", 0, 0)


def test_a_file_without_answers_is_predicted_and_not_scored(squadtrain, tmp_path):
    job(squadtrain)
    rows = [{key: row[key] for key in ("id", "question", "context")} for row in dev_rows(squadtrain)]
    (tmp_path / "dev.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result, lists = predict(squadtrain, "out")
    assert len(lists) == 6 and "f1" not in result


def test_predict_leaves_a_training_run_alone(squadtrain):
    run = train(squadtrain, "run", "--max-steps", 1, dev=True)
    before = tree(run.path)
    assert "training run" in squadtrain.refuses(
        "predict", "--model", "run", "--dev-file", "dev.jsonl", "--output-dir", "run"
    )
    assert tree(run.path) == before


@pytest.mark.asan
def test_ask_answers_as_predict_does_with_offsets_in_code_points(squadtrain, tmp_path):
    train(squadtrain, "run", "--max-steps", 2)
    row = json.loads(write_questions(tmp_path / "long.jsonl", count=1, words=(3000, 3000)).read_text())
    row["context"] = "é😀 " + row["context"]
    (tmp_path / "dev.jsonl").write_text(json.dumps(row))
    (tmp_path / "context.txt").write_text(row["context"], encoding="utf-16")
    best = predict(squadtrain, "out", model="run")[1]["q0"][0]
    reply = squadtrain("ask", "--model", "run", "--context-file", "context.txt", row["question"]).result
    assert reply["answer"] == best["text"] == row["context"][reply["start"] : reply["end"]]
    assert reply["score"] == pytest.approx(best["probability"]) and 0 < reply["score"] <= 1


@pytest.mark.asan
def test_ask_answers_each_line_before_it_reads_the_next(squadtrain, tmp_path):
    model = shutil.copytree(MODELS / "bert", tmp_path / "model")
    lines = ['{"id": 7, "question": "when?", "context": "1840"}', '{"question": 5}', "{broken", '"who?"', "who?"]
    replies = []
    with squadtrain.start("ask", "--model", model, "--jsonl", "--context", "two") as process:
        for line in lines:
            process.stdin.write(line + "\n\n")
            process.stdin.flush()
            replies.append(json.loads(process.stdout.readline()))
            shutil.rmtree(model, ignore_errors=True)  # it is loaded once
        rest, stderr = process.communicate()
    assert replies[0]["id"] == 7 and replies[0]["answer"] in "1840" and replies[0]["answer"]
    assert "question" in replies[1]["error"] and "error" in replies[2]
    assert replies[3] == replies[4] and replies[3]["answer"] in "two"
    assert (process.returncode, rest) == (2, "") and "2 of the lines" in stderr
