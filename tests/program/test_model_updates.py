"""Ten updates of the real program against PyTorch's AdamW and transformers' schedules."""

import pytest
from model_files import FAMILIES, Recording


def train_and_compare(program, case, output, *arguments, **options):
    recording = Recording(case)
    result = program(*recording.arguments(output), *arguments, **options).result
    recording.check_log(output)
    recording.check_weights(output)
    return result


@pytest.mark.asan
@pytest.mark.parametrize("case", [*FAMILIES, "layerwise", "cosine", "constant", "layers"])
def test_ten_updates_on_the_cpu(squadtrain, tmp_path, case):
    train_and_compare(squadtrain, case, tmp_path / "run", "--device", "cpu")


def test_depths_and_decay_survive_sharding_and_accumulation(squadtrain, tmp_path):
    train_and_compare(squadtrain, "layerwise", tmp_path / "run", "--device", "cpu", "-g", 3, "--max-tokens", 64)


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("family", FAMILIES)
def test_ten_updates_on_emulated_gpus(emulated, tmp_path, family, gpus):
    arguments = ["--device", "cuda", "--self-check", gpus == 1]  # on eight it would take longer than the run
    result = train_and_compare(emulated, family, tmp_path / "run", *arguments, env={"EMU_GPUS": gpus})
    assert (result["device"], result["replicas"]) == ("cuda", gpus)
