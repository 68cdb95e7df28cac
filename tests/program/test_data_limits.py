"""Huge inputs: within the limits they are converted, and beyond them refused."""

import gzip
import os
import subprocess

import pytest
from question_files import MODEL, json_lines, peak_bytes, refusal, write

MEBIBYTE = 1 << 20


def features(squadtrain, contents, *flags):
    return squadtrain("features", "--model", MODEL, "--train-file", write(squadtrain, contents), *flags).result


def test_100000_questions_on_a_10_mb_context(squadtrain):
    """Some answers are absent and some offsets wrong. Any cost of questions times context would never end."""
    sentence = "the first town of the people was built by the river in é "
    context = sentence * (10 * MEBIBYTE // len(sentence))
    qas = [
        {
            "id": i,
            "question": "who",
            "answer": "to" * 3 if i % 4 == 0 else "town",
            "answer_start": i * len(sentence) + 10 + i % 2,
        }
        for i in range(100_000)
    ]
    result = features(squadtrain, [{"qas": qas, "context": context}], "--max-negative-windows", 1)
    assert (result["examples"], result["repaired"], result["skipped"]) == (75_000, 50_000, 25_000)
    assert result["windows"] == result["windows_with_answer"] + 75_000 > 150_000


def test_a_1_mb_word(squadtrain):
    word = "a" * MEBIBYTE
    result = features(squadtrain, f"question,context,answer,answer_start\n{word},the {word} town,{word[9:]},70")
    assert (result["windows"], result["tokens"], result["windows_with_answer"]) == (1, 7, 1)


def test_memory_does_not_grow_with_windows(squadtrain):
    rows = [{"id": i, "question": "who", "context": "a town " * 10_000, "answer": "town"} for i in range(8)]
    arguments = (
        "features",
        "--model",
        MODEL,
        "--train-file",
        write(squadtrain, json_lines(rows)),
        "--dump",
        os.devnull,
    )
    few, many = (peak_bytes(squadtrain, *arguments, "--doc-stride", stride) for stride in (16, 1))
    assert many < few + 8 * MEBIBYTE  # the 157,000 windows would take 240 MB


@pytest.mark.parametrize(
    "opening, filler, message",
    [
        (b'{"context": "', b"a", "longer than the limit of 128 MiB"),
        (b'question,context\nq,"', b"a", "longer than the limit of 128 MiB"),
        (b'{"other": [', b'"' + b"a" * 4093 + b'",', "times its size"),
    ],
    ids=["value", "row", "ratio"],
)
def test_compressed_bombs_are_refused(squadtrain, opening, filler, message):
    member = gzip.compress(filler * (MEBIBYTE // len(filler)))
    assert message in refusal(squadtrain, gzip.compress(opening) + member * 4096)


def test_a_compressed_bomb_is_refused_on_a_pipe_too(squadtrain):
    member = gzip.compress((b'"' + b"a" * 4093 + b'",') * 256)
    bomb = write(squadtrain, gzip.compress(b'{"other": [') + member * 4096)
    with subprocess.Popen(["cat", bomb], stdout=subprocess.PIPE) as feeder:
        pipe = feeder.stdout.fileno()
        words = ("features", "--model", MODEL, "--train-file", f"/dev/fd/{pipe}")
        assert "times its size" in squadtrain.refuses(*words, pass_fds=[pipe])


@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_a_gzip_member_may_end_at_the_edge_of_a_read(squadtrain, shift):
    row = json_lines([{"question": "who", "context": "the town", "answer": "town"}]).encode()
    stored = len(gzip.compress(row, compresslevel=0))
    member = gzip.compress(row + b" " * (16384 + shift - stored), compresslevel=0)
    assert len(member) == 16384 + shift
    assert features(squadtrain, member + gzip.compress(row) + bytes(512))["examples"] == 2
