"""`bench` counts the right work. Its speeds are not tested."""

import json

import pytest
from training import MODELS, tree, write_questions

TINY = ("bench", "--shape", "2x16x2x32x100", "--batch-size", 4, "--max-steps", 2, "--threads", 1)


@pytest.mark.asan
def test_made_up_steps_are_counted_and_nothing_is_saved(squadtrain, tmp_path):
    result = squadtrain(*TINY, "--lengths", 10).result
    assert result["tokens_per_second"] == pytest.approx(10 * result["windows_per_second"])
    forward = 2 * (8 * 16 * 16 + 4 * 16 * 32 + 4 * 16 * 10)
    assert result["model_flops_per_second"] == pytest.approx(3 * forward * result["tokens_per_second"])
    assert {"linear", "attention_backward", "adamw"} <= set(result["operation_milliseconds"])
    assert (result["windows"], result["tokens"], result["warm_steps"]) == (8, 80, 1)
    utilisation = result["model_flops_per_second"] / result["peak_flops_per_second"]
    assert result["model_flop_utilisation"] == pytest.approx(utilisation)
    assert not tree(tmp_path)


def test_real_data_is_converted(squadtrain, tmp_path):
    write_questions(tmp_path / "train.jsonl")
    data = ("--model", MODELS / "bert", "--train-file", "train.jsonl")
    features = squadtrain("features", *data).result
    result = squadtrain("bench", *data, "--batch-size", 12, "--max-steps", 2).result
    assert result["tokens_per_second"] / result["windows_per_second"] == pytest.approx(features["tokens"] / 12)


@pytest.mark.asan
def test_predictions_are_counted_and_profiled(squadtrain, tmp_path):
    write_questions(tmp_path / "dev.jsonl")
    data = ("--model", MODELS / "bert", "--dev-file", "dev.jsonl")
    features = squadtrain("features", *data).result
    result = squadtrain("bench", "--predict", *data).result
    assert (result["windows"], result["tokens"]) == (features["windows"], features["tokens"])
    operations = set(result["operation_milliseconds"])
    assert {"linear", "attention"} <= operations and not operations & {"linear_backward", "adamw"}
    assert 0 < result["share_in_products"] < 1
    assert [path.name for path in tmp_path.iterdir()] == ["dev.jsonl"]


def test_prediction_counts_a_third_of_the_arithmetic_of_training_on_any_number_of_gpus(emulated, tmp_path):
    write_questions(tmp_path / "all.jsonl")
    flags = (
        "--model",
        MODELS / "bert",
        "--train-file",
        "all.jsonl",
        "--dev-file",
        "all.jsonl",
        "--self-check",
        "false",
    )
    training = emulated("bench", *flags, "--batch-size", 12, "--max-steps", 1).result
    predictions = emulated("bench", "--predict", "--sweep", *flags, env={"EMU_GPUS": 2}).result["sweep"]
    costs = [result["model_flops_per_second"] / result["tokens_per_second"] for result in [training, *predictions]]
    assert costs[1:] == pytest.approx([costs[0] / 3] * 2)


def test_a_sweep_and_its_trace(emulated, tmp_path):
    flags = ("--lengths", "5-12", "--sweep", "--trace", "trace.json", "--self-check", "false")
    result = emulated(*TINY, *flags, env={"EMU_GPUS": 3}).result
    assert [entry["replicas"] for entry in result["sweep"]] == [1, 2, 3]
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert {span["pid"] for span in spans if span["name"] == "reduce_scatter"} == {1, 2, 3}
    assert all(span["dur"] >= 0 for span in spans)


@pytest.mark.parametrize(
    "flags", [("--shape", "12"), ("--shape", "2x16x3"), ("--lengths", "9-5"), ("--lengths", 999), ("--predict",)]
)
def test_wrong_sizes_are_refused(squadtrain, flags):
    squadtrain.refuses(*TINY, *flags)
