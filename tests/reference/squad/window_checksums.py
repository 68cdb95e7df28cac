"""Writes tests/fixtures/squad/window-checksums.json: Hugging Face's windows and labels on the real data sets.

    python tests/reference/squad/window_checksums.py DATA_FOLDER [KEEP_FOLDER]

The windows come from the `tokenizers` library's own truncation, with a stride (their overlap) of 128. A label is the
token that holds the answer's first or last character. KEEP_FOLDER gets the dumps, to compare line by line.
"""

import hashlib
import json
import sys
from pathlib import Path

from tokenizers import BertWordPieceTokenizer

OUTPUT = Path(__file__).resolve().parents[2] / "fixtures" / "squad" / "window-checksums.json"
VOCABULARIES = {"bert-base-uncased": True, "bert-base-cased": False, "bert-base-multilingual-cased": False}
FILES = [f"squad/{name}.json" for name in ("dev-v1.1", "dev-v2.0", "train-v1.1-part", "train-v2.0-part")] + [
    f"other/xquad.{language}.json" for language in ("en", "de", "zh", "ar")
]
MAX_QUESTION = 64


def cut(tokenizer, question):
    offsets = tokenizer.encode(question, add_special_tokens=False).offsets
    return question[: offsets[MAX_QUESTION - 1][1]] if len(offsets) > MAX_QUESTION else question


def labels(window, answers):
    """As run_qa.py labels a window."""
    if not answers:
        return 0, 0
    first = answers[0]["answer_start"]
    last = first + len(answers[0]["text"])
    offsets = window.offsets
    inside = [position for position, part in enumerate(window.sequence_ids) if part == 1]
    if offsets[inside[0]][0] > first or offsets[inside[-1]][1] < last:
        return 0, 0
    return max(p for p in inside if offsets[p][0] <= first), min(p for p in inside if offsets[p][1] >= last)


def dump_lines(tokenizer, path):
    for article in json.loads(path.read_text())["data"]:
        for paragraph in article["paragraphs"]:
            for qa in paragraph["qas"]:
                encoding = tokenizer.encode(cut(tokenizer, qa["question"].lstrip()), paragraph["context"])
                for window in [encoding, *encoding.overflowing]:
                    start, end = labels(window, qa["answers"])
                    line = {"id": qa["id"], "input_ids": window.ids, "start_position": start, "end_position": end}
                    yield json.dumps(line, separators=(",", ":")) + "\n"


def main():
    data = Path(sys.argv[1])
    checksums = {}
    for vocabulary, lower_case in VOCABULARIES.items():
        tokenizer = BertWordPieceTokenizer(str(data / "vocab" / f"{vocabulary}-vocab.txt"), lowercase=lower_case)
        tokenizer.enable_truncation(384, stride=128, strategy="only_second")
        for name in FILES:
            dump = "".join(dump_lines(tokenizer, data / name)).encode()
            checksums[f"{vocabulary} {name}"] = {
                "windows": dump.count(b"\n"),
                "sha256": hashlib.sha256(dump).hexdigest(),
            }
            if len(sys.argv) > 2:
                (Path(sys.argv[2]) / f"{vocabulary}-{Path(name).stem}.jsonl").write_bytes(dump)
    OUTPUT.write_text(json.dumps(checksums, indent=1) + "\n")


if __name__ == "__main__":
    main()
