"""Times `squadtrain features` beside Hugging Face's tokenizers, and on a very large file.

    python bench/conversion.py peer  --model FOLDER --squad dev-v1.1.json
    python bench/conversion.py scale --model FOLDER --squad dev-v1.1.json

Both repeat the questions of a SQuAD file, each with a context of its own, so that nothing is tokenised only once.
squadtrain is timed as a whole process, and writes every window to /dev/null. The peer needs `transformers`; its
time leaves out Python's start, the imports and the labels. CPU seconds are the fairer figure on a busy machine.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEER_BATCH = 1000


@dataclass
class Cost:
    windows: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int = 0


def generate(squad: Path, count: int, path: Path) -> None:
    halves = [
        (
            json.dumps(paragraph["context"])[:-1],
            json.dumps({"question": qa["question"], "answers": qa["answers"][:1]})[1:],
        )
        for article in json.loads(squad.read_text())["data"]
        for paragraph in article["paragraphs"]
        for qa in paragraph["qas"]
    ]
    with path.open("w") as file:
        file.write('{"data": [{"paragraphs": [')
        for number, (context, rest) in zip(range(count), itertools.cycle(halves)):
            file.write(
                f'{"," if number else ""}{{"context": {context} {number}", "qas": [{{"id": "{number}", {rest}]}}'
            )
        file.write("]}]}")


def run_ours(program: Path, model: Path, data: Path) -> Cost:
    command = [
        program,
        "features",
        "--model",
        model,
        "--train-file",
        data,
        "--doc-overlap",
        "128",
        "--dump",
        os.devnull,
    ]
    start = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("squadtrain failed")
    seconds = time.perf_counter() - start
    return Cost(json.loads(output)["windows"], seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def run_peer(model: Path, data: Path) -> Cost:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(384, stride=128, strategy="only_second")
    start, cpu_start = time.perf_counter(), time.process_time()
    paragraphs = json.loads(data.read_text())["data"][0]["paragraphs"]
    pairs = [(paragraph["qas"][0]["question"].lstrip(), paragraph["context"]) for paragraph in paragraphs]
    windows = 0
    for first in range(0, len(pairs), PEER_BATCH):
        windows += sum(1 + len(item.overflowing) for item in tokenizer.encode_batch(pairs[first : first + PEER_BATCH]))
    return Cost(windows, time.perf_counter() - start, time.process_time() - cpu_start)


def show(name: str, questions: int, cost: Cost) -> None:
    print(
        f"{name:12} {questions:9,} questions {cost.windows:9,} windows {cost.seconds:7.2f} s "
        f"{cost.cpu_seconds:7.2f} CPU s {questions / cost.cpu_seconds:8,.0f} questions per CPU s"
    )


def compare_with_peer(options: argparse.Namespace, data: Path) -> None:
    count = options.questions or 50_000
    generate(options.squad, count, data)
    ours, peer = run_ours(options.program, options.model, data), run_peer(options.model, data)
    show("squadtrain", count, ours)
    show("tokenizers", count, peer)
    print(
        f"ratio: {peer.seconds / ours.seconds:.1f} by the clock, {peer.cpu_seconds / ours.cpu_seconds:.1f} by CPU time"
    )


def measure_scaling(options: argparse.Namespace, data: Path) -> None:
    full = options.questions or 1_397_275
    costs = []
    for count in (full // 10, full):
        generate(options.squad, count, data)
        cost, size = run_ours(options.program, options.model, data), data.stat().st_size
        show("squadtrain", count, cost)
        print(f"{'':12} a file of {size / 1e6:,.0f} MB; peak memory {cost.peak_bytes / size:.2f} times that")
        costs.append(cost)
    small, large = costs
    print(
        f"ten times the input took {large.seconds / small.seconds:.1f} times as long by the clock, "
        f"and {large.cpu_seconds / small.cpu_seconds:.1f} times the CPU time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["peer", "scale"])
    parser.add_argument("--model", type=Path, required=True, help="a folder with a tokenizer")
    parser.add_argument("--squad", type=Path, required=True, help="a file in SQuAD's layout")
    parser.add_argument("--questions", type=int)
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "squadtrain")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (compare_with_peer if options.what == "peer" else measure_scaling)(options, Path(folder) / "questions.json")


if __name__ == "__main__":
    main()
