"""A rehearsal of bench/on-gpu.sh on emulated GPUs."""

import re

import pytest


@pytest.fixture
def on_gpu(emulated, root):
    program = emulated.path
    emulated.path = root / "bench" / "on-gpu.sh"

    def run(*words, **options):
        return emulated("--program", program, "--output", "out", "--minutes", 30, *words, **options)

    return run


def verdicts(folder):
    rows = [line.split(" | ") for line in (folder / "out" / "report.md").read_text().splitlines() if line[:2] == "| "]
    return {row[0][2:]: row[1] for row in rows[2:] if not row[0].endswith("nvidia-smi")}


def test_faults_fail_their_parts_and_the_rest_still_run(on_gpu, build, tmp_path):
    # The second GPU has a wrong kernel, and fp16 trains another model.
    wrapper = tmp_path / "squadtrain"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *fp16) set -- "$@" --seed 7 ;; esac\nexec "{build}/emu/squadtrain" "$@"\n'
    )
    wrapper.chmod(0o755)
    on_gpu(
        "--program", wrapper, status=1, env={"EMU_GPUS": 2, "EMU_MEMORY": 512, "EMU_FAIL": "wrong:1:plain_attention"}
    )
    assert verdicts(tmp_path) == {
        "doctor": "FAILED",
        "Training on the CPU": "passed",
        "fp32 against the CPU": "passed",
        "bf16 against the CPU": "passed",
        "fp16 against the CPU": "FAILED",
        "N GPUs against 1": "FAILED",
        "bench, 1 GPU, batch 32": "passed",
        "bench, N GPUs, batch 32": "FAILED",
        "bench, N GPUs, 32 windows each": "FAILED",
        "compute-sanitizer: memory": "skipped",
        "compute-sanitizer: races": "skipped",
        "compute-sanitizer: barriers": "skipped",
        "The same run twice": "FAILED",
        "Distilling against the CPU": "passed",
        "Beside PyTorch, 1 GPU": "skipped",
    }
    report = (tmp_path / "out" / "report.md").read_text()
    assert "These GPUs were emulated" in report
    assert re.search(r"fp16 against the CPU . FAILED .* losses of 3 steps differ", report)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["report.md"]


@pytest.mark.parametrize("words", [["-g", "0"], ["-g"], ["--minutes", "x"], ["--fast"], ["--program", "absent"]])
def test_refuses_wrong_usage(on_gpu, tmp_path, words):
    assert on_gpu(*words, status=2).stderr.startswith("on-gpu.sh: ")
    assert not (tmp_path / "out").exists()
