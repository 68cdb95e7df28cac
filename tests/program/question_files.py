"""What the tests of data files share: the sample questions, and `features` run on a file's contents."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
INPUTS = FIXTURES / "squad" / "inputs"
MODEL = FIXTURES / "models" / "bert"


def clean_rows():
    """clean.json as a row for each question."""
    return [
        {"id": qa["id"], "question": qa["question"], "context": paragraph["context"]}
        | {"answer": qa["answers"][0]["text"], "answer_start": qa["answers"][0]["answer_start"]}
        for paragraph in json.loads((INPUTS / "clean.json").read_text())["data"][0]["paragraphs"]
        for qa in paragraph["qas"]
    ]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write(program, contents, name="data"):
    """The name has no extension, since nothing may depend on one. A path is passed through."""
    if isinstance(contents, Path):
        return contents
    if isinstance(contents, (list, dict)):
        contents = json.dumps(contents)
    path = program.folder / name
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


@dataclass
class Converted:
    result: dict
    stderr: str
    windows: list


def convert(program, contents, *flags, role="--train-file", model=MODEL):
    dump = program.folder / "dump.jsonl"
    outcome = program("features", "--model", model, role, write(program, contents), "--dump", dump, *flags)
    return Converted(outcome.result, outcome.stderr, [json.loads(line) for line in dump.read_text().splitlines()])


def refusal(program, contents, *flags, role="--train-file"):
    return program.refuses("features", "--model", MODEL, role, write(program, contents), *flags)


def peak_bytes(program, *arguments):
    """The program's own peak memory. A child starts with its parent's, so it is read from /proc while it runs."""
    peak = 0
    with open(os.devnull, "w") as nowhere, program.start(*arguments, stdout=nowhere, stderr=nowhere) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak = max(peak, int(line.split()[1]) * 1024)
            time.sleep(0.002)
    assert process.returncode == 0 and peak > 0
    return peak
