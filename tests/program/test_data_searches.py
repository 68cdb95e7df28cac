"""Many answers that have to be searched for in one huge context."""

import pytest
from question_files import MODEL, convert, refusal, write

WORDS = [f"town{number}s" for number in range(100_000)]
CONTEXT = " ".join(WORDS)


def paragraph(context, answers, start):
    qas = [{"id": i, "question": "who", "answer": answer, "answer_start": start} for i, answer in enumerate(answers)]
    return [{"context": context, "qas": qas}]


@pytest.mark.parametrize("start, spell", [(None, str), (0, str), (-1, str.upper)], ids=["none", "wrong", "loose"])
def test_thousands_of_answers_are_found_without_their_offsets(squadtrain, start, spell):
    """Reading the context once for each of them would take more than the searches' budget."""
    data = write(squadtrain, paragraph(CONTEXT, [spell(word) for word in WORDS[::10]], start))
    result = squadtrain("features", "--model", MODEL, "--train-file", data).result
    assert (result["examples"], result["skipped"]) == (10_000, 0)


@pytest.mark.asan
@pytest.mark.parametrize("start", [None, 30_000])
def test_later_searches_give_the_labels_of_the_first(squadtrain, start):
    """The first ones read the context, and later ones use its index."""
    words = WORDS[:3000]
    answers = [words[0], words[-1], words[2000].upper(), "own77s", "7s t", "ox"]
    context = " ".join([*words, "ox", *words])
    windows = convert(squadtrain, paragraph(context, answers * 200, start), "--max-negative-windows", 0).windows
    labels = [(window["input_ids"], window["start_position"], window["end_position"]) for window in windows]
    assert labels == labels[: len(labels) // 200] * 200 != []


def test_a_search_that_was_given_up_says_so(squadtrain):
    message = refusal(squadtrain, paragraph(CONTEXT, ["z"] * 3000, None))
    assert "too many answers had to be searched for" in message
