"""Kernel tests give each tensor its own block, so only a whole run hands cuBLASLt a less aligned pointer."""

import json


def test_weights_may_start_between_multiples_of_256_bytes(emulated, fixtures, tmp_path):
    model = fixtures / "models" / "electra"
    width = json.loads((model / "config.json").read_text())["hidden_size"]
    assert 3 * width * width * 2 % 256 != 0  # where the matrix after Q, K and V starts, in bf16
    record = {"id": "0", "question": "a", "context": "b c", "answers": {"text": ["c"], "answer_start": [2]}}
    (tmp_path / "train.jsonl").write_text(json.dumps(record))
    flags = "--train-file train.jsonl --output-dir run --max-steps 1 --precision bf16 --self-check false"
    flags += " --max-seq-length 64 --max-query-length 8"
    assert emulated("--model", model, *flags.split()).result["steps"] == 1
