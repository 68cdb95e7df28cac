#!/usr/bin/env python3
"""Runs the tests that use emulated GPUs, and prints each line of cu/ that none of them executed.

    tests/emu/line_coverage.py [PYTEST_ARGUMENT ...]

Run it with the Python that runs the tests. It builds in build/coverage.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path("build/coverage")
TESTS = [
    "tests/cuda",
    "tests/program/test_doctor.py",
    "tests/program/test_bench.py",
    "tests/program/test_replicas.py::test_emulated_gpus_match_the_cpu_in_16_bits",
    "tests/program/test_gpu_faults.py::test_each_failed_device_call_gives_a_clear_error",
]


def read_counts():
    """(file, line) -> runs, over every instance of a template and every file that includes a header."""
    notes = sorted((BUILD / "emu" / "obj" / "cu").rglob("*.gcno"))
    command = ["gcov", "--json-format", "--stdout", *notes]
    reports = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    counts = Counter()
    for file in (file for report in reports for file in json.loads(report)["files"]):
        for line in file["lines"] if file["file"].startswith("cu/") else []:
            counts[file["file"], line["line_number"]] += abs(line["count"])
    return counts


def main(arguments):
    os.chdir(ROOT)
    flags = "EMU_KERNEL_FLAGS=-O1 --coverage -fprofile-update=single"
    subprocess.run(["make", "-s", f"BUILD={BUILD}", flags, "emu", BUILD / "emu" / "compare_kernels"], check=True)
    for earlier in BUILD.rglob("*.gcda"):
        earlier.unlink()
    environment = {**os.environ, "SQUADTRAIN_BUILD": str(BUILD)}
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", *(arguments or TESTS)], env=environment, check=False)
    counts = read_counts()
    missed = sorted(place for place, runs in counts.items() if runs == 0)
    for path, number in missed:
        print(f"{path}:{number}: {Path(path).read_text().splitlines()[number - 1].strip()}")
    executed = len(counts) - len(missed)
    print(f"{executed} of {len(counts)} lines of cu/ were executed ({executed / len(counts):.1%})")
    return tests.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
