"""Both stages of distillation against PyTorch: every logged term, and the weights that each stage leaves."""

import pytest
from model_files import Recording

CASES = ["distill-narrow", "distill-last"]


def distil_and_compare(program, case, output, *arguments, **options):
    recording = Recording(case)
    program(*recording.arguments(output), *arguments, **options)
    recording.check_log(output)
    Recording(f"{case}-backbone").check_weights(output / "backbone", span_loss=False)
    recording.check_weights(output)


@pytest.mark.asan
@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_on_the_cpu(squadtrain, tmp_path, case, replicas):
    distil_and_compare(squadtrain, case, tmp_path / "run", "--device", "cpu", "-g", replicas)


def test_with_a_pass_for_each_window(squadtrain, tmp_path):
    distil_and_compare(squadtrain, "distill-narrow", tmp_path / "run", "--device", "cpu", "--max-tokens", 64)


@pytest.mark.parametrize(("case", "gpus"), [("distill-narrow", 8), ("distill-last", 1)])
def test_on_emulated_gpus(emulated, tmp_path, case, gpus):
    arguments = ["--device", "cuda", "--self-check", "false"]
    distil_and_compare(emulated, case, tmp_path / "run", *arguments, env={"EMU_GPUS": gpus})
