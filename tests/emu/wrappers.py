"""Compiles wrappers.cu, and tells what each of its kernels does in a form that two spellings share."""

import re
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("wrappers.cu")
WRAPPED = ("mma", "ldmatrix", "cp", "ex2", "rcp")


def canonical(opcode):
    """ldmatrix takes its modifiers in any order, and a prefetch hint changes no result."""
    name, *modifiers = opcode.replace(".L2::128B", "").split(".")
    return ".".join([name, *(sorted(modifiers) if name == "ldmatrix" else modifiers)])


def effects(body):
    """The wrapped instructions and the stores, with each register replaced by where its value came from."""
    origins, lines = {}, []

    def resolve(text):
        return re.sub(r"%\w+", lambda register: origins[register[0]], text)

    for statement in re.sub(r"//.*|\.reg .*", "", body).split(";"):
        opcode, rest = re.fullmatch(r"\s*([\w.:]*)(.*)", statement, re.DOTALL).groups()
        operands = re.findall(r"\{.*?\}|\[.*?\]|[^,]+", re.sub(r"\s", "", rest))
        name = opcode.split(".")[0]
        if opcode.startswith("cvta.shared"):
            origins[operands[0]] = "generic:" + resolve(operands[1])
        elif opcode.startswith("cvta.to.shared"):
            origins[operands[0]] = resolve(operands[1]).removeprefix("generic:")
        elif name in ("mov", "cvt", "cvta"):  # a global address is also its generic one
            origins[operands[0]] = resolve(operands[1])
        elif name == "add":
            origins[operands[0]] = resolve("+".join(operands[1:]))
        elif name == "ld":
            origins[operands[0]] = re.sub(r"\[\w+_param_(\d)\]", r"argument\1", resolve(operands[1]))
        elif name in ("st", "cp"):
            lines.append(" ".join([canonical(opcode) if name == "cp" else "store", *map(resolve, operands)]))
        elif name in WRAPPED:
            lines.append(" ".join([canonical(opcode), *map(resolve, operands[1:])]))
            origins.update({register: f"result{i}" for i, register in enumerate(re.findall(r"%\w+", operands[0]))})
        elif name not in ("", "ret"):
            raise ValueError(f"unexpected instruction: {statement}")
    return lines


def compile_wrappers(nvcc, *flags):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "wrappers.ptx")
        subprocess.run([nvcc, "-std=c++17", "-arch=sm_80", "-ptx", "-o", output, *flags, SOURCE], check=True)
        text = output.read_text()
    kernels = re.findall(r"\.entry (\w+)\(.*?^\{(.*?)^\}$", text, re.DOTALL | re.MULTILINE)
    return {name: effects(body) for name, body in kernels}
