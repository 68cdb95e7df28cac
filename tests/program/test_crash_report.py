"""The shape on which MXNet's rounded memory pool crashed: a 3-layer BERT with a 52,000-piece SentencePiece vocabulary,
on several GPUs of one machine. The pool's size classes see an odd table, and batches of ever-changing length.

It is narrow unless SQUADTRAIN_TEST_WIDTH is set; the report's was 768.
"""

import itertools
import json
import os
import random
import string
import struct

import numpy as np
import pytest
from model_files import logged_steps, read_weights

pytestmark = pytest.mark.asan

PIECES = 52000
WIDTH = int(os.environ.get("SQUADTRAIN_TEST_WIDTH", 8))
STEPS = 3
NORMAL, UNKNOWN, CONTROL = 1, 2, 3
SPECIALS = [("[PAD]", CONTROL), ("<unk>", UNKNOWN), ("[CLS]", CONTROL), ("[SEP]", CONTROL), ("[MASK]", CONTROL)]
WORDS = ["".join(letters) for letters in itertools.product(string.ascii_lowercase[:16], repeat=4)]
WORDS = WORDS[: PIECES - len(SPECIALS)]


def field(number, content):
    """A protocol buffer's field of bytes, shorter than 128."""
    return bytes([number << 3 | 2, len(content)]) + content


def sentencepiece_model():
    pieces = [*SPECIALS, *(("▁" + word, NORMAL) for word in WORDS)]
    score = b"\x15" + struct.pack("<f", -1)
    encoded = [field(1, field(1, text.encode()) + score + bytes([0x18, kind])) for text, kind in pieces]
    return b"".join(encoded) + field(3, field(1, b"identity"))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crash-report")
    (folder / "spiece.model").write_bytes(sentencepiece_model())
    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_attention_heads": max(1, WIDTH // 64)}
    config = {"model_type": "bert", "vocab_size": PIECES, "num_hidden_layers": 3, **sizes}
    (folder / "config.json").write_text(json.dumps(config))

    chance = random.Random(1)
    with (folder / "questions.jsonl").open("w") as questions:
        for number in range(27):
            context = " ".join([*chance.sample(WORDS, chance.randrange(1, 40)), WORDS[-1]])
            answers = {"text": [WORDS[-1]], "answer_start": [len(context) - len(WORDS[-1])]}
            question = {"id": str(number), "question": WORDS[number], "context": context, "answers": answers}
            print(json.dumps(question), file=questions)
    return folder


def train(program, job, *arguments, **options):
    files = ["--model", job, "--train-file", job / "questions.jsonl", "--dev-file", job / "questions.jsonl"]
    steps = ["--max-steps", STEPS, "--batch-size", 12, "--warmup-steps", 0, "--weight-decay", 0, "--log-steps", 1]
    result = program(*files, *steps, "--random-init", "-g", 8, "--output-dir", "run", *arguments, **options).result
    assert (result["replicas"], result["steps"], result["total"]) == (8, STEPS, 27)
    losses = [line["loss"] for line in logged_steps(program.folder / "run")]
    assert len(losses) == STEPS and all(0 < loss < 5 for loss in losses)
    words = read_weights(program.folder / "run")["bert.embeddings.word_embeddings.weight"]
    assert words.shape == (PIECES, WIDTH) and np.isfinite(words).all()


def test_the_text_reaches_the_last_piece(squadtrain, job, tmp_path):
    squadtrain("features", "--model", job, "--train-file", job / "questions.jsonl", "--dump", "windows.jsonl")
    first = json.loads((tmp_path / "windows.jsonl").read_text().splitlines()[0])
    assert first["input_ids"][first["start_position"]] == PIECES - 1


def test_on_eight_cpu_replicas(squadtrain, job):
    train(squadtrain, job, "--device", "cpu")


def test_on_eight_emulated_gpus(emulated, job):
    train(emulated, job, "--device", "cuda", "--self-check", "false", env={"EMU_GPUS": 8})
