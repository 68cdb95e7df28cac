"""The kernels and the emulator could share one misreading of the PTX manual, so both answer to NVIDIA's CuTe.

tests/reference/cute.py wrote the fixture.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from wrappers import compile_wrappers

CUTE = json.loads((Path(__file__).parent.parent / "fixtures" / "cute.json").read_text())
LANE = np.dtype([("a", np.uint16, 8), ("b", np.uint16, 8), ("sums", np.float32, 4)])


def layout(instruction, operand):
    """[lane, element] -> place"""
    return np.array(CUTE["layouts"][instruction][operand].split(), int).reshape(32, -1)


def execute(check, instruction, lanes):
    outcome = check(instruction, stdin=lanes.tobytes())
    assert outcome.returncode == 0, outcome.stderr
    return np.frombuffer(outcome.stdout, LANE)


def bits(values, instruction):
    if instruction.endswith("bf16"):
        return values.astype(np.float32).view(np.uint32) >> 16
    return values.astype(np.float16).view(np.uint16)


@pytest.mark.parametrize("instruction", [name for name in CUTE["layouts"] if name.startswith("mma")])
def test_mma_has_cutes_fragments(check, instruction):
    a_places, b_places, c_places = (layout(instruction, operand) for operand in "abc")
    depth = a_places.size // 16
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-100, 100, shape) for shape in [(16, depth), (8, depth), (16, 8)])
    lanes = np.zeros(32, LANE)
    lanes["a"][:, : depth // 2] = bits(a.ravel("F")[a_places], instruction)
    lanes["b"][:, : depth // 4] = bits(b.ravel("F")[b_places], instruction)
    lanes["sums"] = c.ravel("F")[c_places]
    assert np.array_equal(execute(check, instruction, lanes)["sums"], (a @ b.T + c).ravel("F")[c_places])


@pytest.mark.parametrize("instruction", [name for name in CUTE["layouts"] if name.startswith("ldmatrix")])
def test_ldmatrix_has_cutes_fragments(check, instruction):
    lanes = np.zeros(32, LANE)
    lanes["a"] = layout(instruction, "source")
    assert np.array_equal(execute(check, instruction, lanes)["b"], layout(instruction, "target"))


def test_wrappers_compile_to_what_cutes_do(root):
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        pytest.skip("nvcc is not installed")
    assert compile_wrappers(nvcc, f"-I{root / 'cu'}") == CUTE["wrappers"]


def test_no_instruction_escapes_the_comparison(root):
    compared = {line.split()[0] for lines in CUTE["wrappers"].values() for line in lines} - {"store"}
    assert len(re.findall(r"\basm\b", (root / "cu" / "ptx.cuh").read_text())) == len(compared)
    others = [path for path in (root / "cu").rglob("*.cu*") if path.name != "ptx.cuh"]
    assert [path for path in others if re.search(r"\b(__)?asm(__)?\b", path.read_text())] == []
