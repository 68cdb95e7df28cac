"""Which architectures the backend is built for, and what the library shows to the program."""

import os
import re
import subprocess

import pytest


@pytest.fixture
def codes(root, tmp_path):
    """codes(CUDA_ARCHS, GPU, ...) with a made-up toolkit and nvidia-smi."""

    def tool(name, lines):
        (tmp_path / name).write_text("#!/bin/sh\n" + "".join(f"echo {line}\n" for line in lines))
        (tmp_path / name).chmod(0o755)

    def run(wanted, *gpus):
        tool("nvcc", ["sm_60", "sm_75", "sm_80", "sm_100", "sm_90", "sm_90a"])
        tool("nvidia-smi", gpus or ["No devices were found"])
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        words = [root / "mk" / "cuda-codes.sh", "nvcc", wanted]
        return subprocess.run(words, env=environment, capture_output=True, text=True, check=False)

    return run


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["all"], "sm_75 sm_80 sm_90 sm_100 compute_100"),
        (["native"], "sm_90 compute_90"),
        (["native", "8.0", "7.5", "8.0"], "sm_75 sm_80 compute_80"),
        (["native", "12.0"], "sm_100 compute_100"),
        (["sm_90,80"], "sm_80 sm_90 compute_90"),
    ],
)
def test_builds_machine_code_for_each_and_ptx_for_the_newest(codes, words, expected):
    assert re.findall(r"code=(\w+)", codes(*words).stdout) == expected.split()


@pytest.mark.parametrize(("words", "cure"), [(["native", "7.0"], "needs CUDA 12"), (["80 91"], "It offers: 75 80")])
def test_refuses_what_the_toolkit_lacks(codes, words, cure):
    outcome = codes(*words)
    assert (outcome.returncode, outcome.stdout) == (1, "")
    assert cure in outcome.stderr


def test_the_library_exports_one_symbol(build):
    library = build / "libsquadtrain-cuda.so"
    if not library.exists():
        pytest.skip("built without CUDA")
    listing = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True)
    assert [line.split()[-1] for line in listing.stdout.splitlines()] == ["squadtrain_cuda_backend"]
