"""Repairs, skips, counts and warnings; then the real data sets, against Hugging Face's windows."""

import hashlib
import json
import shutil

import pytest
from question_files import FIXTURES, INPUTS, MODEL, clean_rows, convert, refusal, write

CHECKSUMS = json.loads((FIXTURES / "squad" / "window-checksums.json").read_text())
SMALL_WINDOWS = ("--max-seq-length", 32, "--max-query-length", 8, "--doc-stride", 10)


def one_question(context, answer, start):
    return [{"id": "q", "question": "Which?", "context": context, "answer": answer, "answer_start": start}]


# The occurrence in brackets is the one that is meant; the function gives the file's offset from the text before it.
REPAIRS = {
    "UTF-16 units": ("🚢" * 8 + " [ox] and ox ox", "ox", lambda before: len(before.encode("utf-16-le")) // 2),
    "bytes": ("é" * 1501 + " [ox]" + " ox" * 600, "ox", lambda before: len(before.encode())),
    "CRLF added later": ("a\r\n" * 8 + "ox ox ox [ox]", "ox", lambda before: len(before.replace("\r", ""))),
    "CRLF removed later": ("a\n" * 8 + "[ox] ox ox ox", "ox", lambda before: len(before.replace("\n", "\r\n"))),
    "nearest before": ("ox, [ox] and then an ox", "ox", lambda before: len(before) + 5),
    "far off": ("ox " + "a " * 3000 + "[ox]", "ox", lambda before: len(before) - 2000),
    "past the end": ("ox and [ox] then", "ox", lambda before: 2**40),
    "a word, not a part": ("In 1911 and 1912, [1] ship", "1", lambda before: -1),
    "a part at the offset": ("un[lit] lamps, lit", "lit", lambda before: len(before) + 1),
    "a number, not its tail": ("1,500 men, 2.500 kg, [500] women", "500", lambda before: -1),
    "a Vietnamese word": ("Hoặc ông [Ho] nói", "Ho", lambda before: -1),
    "a number with its unit": ("In 2000, [20]km away", "20", lambda before: -1),
    "other case, not a part": ("Smartest of all is [Artes]", "artes", lambda before: -1),
    "other case, not a far part": ("a part of [Art]", "art", lambda before: len(before) + 4),
    "other case, off by one": ("the ox and so on. [The ox] too", "the ox", lambda before: len(before) + 1),
    "other case": ("the ox. [The Öx] too", "the öx", len),
    "other spaces": ("an [old\u00a0\r\n ox] too", "old ox", lambda before: 0),
    "other accents and quotes": ("é é [Zoe\u0308’s] lamp", "Zoë's", lambda before: -1),
    "invisible characters": ("\u200b [in \u200b\u200bthe ar\u00adea] too", "\u200fin the area", lambda before: 7),
    "offset past the space": ("ox and [ox]", " ox", len),
}


@pytest.mark.asan
@pytest.mark.parametrize("kind", REPAIRS)
def test_a_wrong_offset_goes_to_the_likeliest_occurrence(squadtrain, kind):
    marked, answer, offset = REPAIRS[kind]
    before, meant = marked[: marked.index("]")].split("[")
    context = marked.replace("[", "").replace("]", "")
    repaired = convert(squadtrain, one_question(context, answer, offset(before)))
    assert repaired.windows == convert(squadtrain, one_question(context, meant, len(before))).windows
    assert repaired.result["repaired"] == 1
    assert repaired.result["notes"][0]["detail"].endswith(f" at {len(before)}")


def starts_taken(converted):
    return [int(note["detail"].rsplit(" ", 1)[1]) for note in converted.result["notes"]]


# Read as bytes, an offset near the second lamp is nearer the first.
TWO_LAMPS = "это очень старый маяк стоит давно и очень далеко маяк и горит"


@pytest.mark.parametrize("slip", [1, 4])
def test_a_slip_that_fits_bytes_by_chance_misleads_no_later_repair(squadtrain, slip):
    rows = one_question("Zoë lit it", "lit", 5) * 3 + one_question(TWO_LAMPS, "маяк", 49 + slip)
    assert starts_taken(convert(squadtrain, rows)) == [4, 4, 4, 49]


def test_a_file_of_slips_keeps_to_code_points_where_bytes_fit_too(squadtrain):
    rows = one_question("an ox", "ox", 4) * 3 + one_question("ééééé ox, ox", "ox", 11)
    assert starts_taken(convert(squadtrain, rows)) == [3, 3, 3, 10]


def test_each_file_has_its_own_unit(squadtrain):
    second = write(squadtrain, one_question(TWO_LAMPS, "маяк", 53), "second")
    converted = convert(squadtrain, one_question("ééééé ox", "ox", 11) * 3, "--train-file", second)
    assert starts_taken(converted) == [6, 6, 6, 49]


def test_an_absent_answer_is_skipped_for_training_and_kept_for_scoring(squadtrain):
    converted = convert(squadtrain, INPUTS / "answer-absent.json")
    assert (converted.result["examples"], converted.result["skipped"]) == (4, 1)
    assert 'id 3: the answer "1950"' in converted.stderr
    assert convert(squadtrain, INPUTS / "answer-absent.json", role="--dev-file").result["examples"] == 5
    first_three = convert(squadtrain, INPUTS / "answer-absent.json", "--max-train-examples", 3)
    assert [window["id"] for window in first_three.windows] == ["1", "2", "4"]


@pytest.mark.parametrize("start", [None, -1])
def test_a_short_answer_is_not_found_inside_another_word(squadtrain, start):
    """R writes NA for a missing answer, and Python nan or None."""
    context = "Nonetheless, we know of national finances in 1911"
    answers = ["NA", "nan", "None", "no", "19", "of", "we", "in", "nation", "1911"]
    result = convert(squadtrain, [one_question(context, answer, start)[0] for answer in answers]).result
    assert [note["detail"].split('"')[1] for note in result["notes"] if note["kind"] == "skipped"] == answers[:5]
    assert result["examples"] == 5


@pytest.mark.asan
@pytest.mark.parametrize("context, answer", [("an ox", "\u200b"), ("\u200b", "ox")])
def test_an_invisible_text_matches_nothing(squadtrain, context, answer):
    rows = [*clean_rows(), *one_question(context, answer, 0), *one_question(context, answer, None)]
    assert convert(squadtrain, rows).result["skipped"] == 2


def test_training_takes_the_first_usable_answer(squadtrain):
    answers = [{"text": "", "answer_start": 0}, {"text": "cow", "answer_start": 0}]
    answers += [{"text": "ox", "answer_start": 7}, {"text": "hen", "answer_start": 0}]
    several = convert(squadtrain, [{"id": "q", "question": "Which?", "context": "hen or ox", "answers": answers}])
    assert several.windows == convert(squadtrain, one_question("hen or ox", "ox", 7)).windows


@pytest.mark.parametrize(
    "fields",
    [
        {"is_impossible": True, "answers": [], "plausible_answers": [{"text": "ox", "answer_start": 0}]},
        {"is_impossible": "TRUE", "answer": "ox"},
        {"answers": {"text": [], "answer_start": []}},
        {"answers": [{"text": "", "answer_start": -1}]},
        {"is_impossible": False, "answers": [{"text": "ox", "answer_start": 0, "answer_category": "NOT_GIVEN"}]},
        {"answers": [{"text": "ox", "answer_category": category} for category in ("NOT_GIVEN", "SHORT")]},
    ],
)
def test_ways_to_say_unanswerable(squadtrain, fields):
    converted = convert(squadtrain, [*one_question("ox", "ox", 0), {"question": "Why?", "context": "ox"} | fields])
    assert (converted.result["unanswerable"], converted.result["windows_with_answer"]) == (1, 1)
    assert (converted.windows[1]["start_position"], converted.windows[1]["end_position"]) == (0, 0)


def test_repeated_ids_train_but_are_no_dev_set(squadtrain):
    assert convert(squadtrain, INPUTS / "duplicate-ids.json").result["examples"] == 5
    assert "the id 4 is used twice" in refusal(squadtrain, INPUTS / "duplicate-ids.json", role="--dev-file")


def test_a_made_up_id_gives_way_to_the_files_own(squadtrain):
    rows = [{"question": "a", "context": "c"}, {"id": 1, "question": "b", "context": "c"}]
    windows = convert(squadtrain, rows, role="--dev-file").windows
    assert [(window["id"], window["start_position"]) for window in windows] == [("1-2", -1), ("1", -1)]


def test_cut_questions_and_answers_that_fit_no_window_are_counted_and_named(squadtrain):
    converted = convert(squadtrain, INPUTS / "long-question.json")
    assert (converted.result["examples"], converted.result["questions_cut"]) == (5, 1)
    assert max(window["input_ids"].index(3) for window in converted.windows) == 1 + 64
    converted = convert(squadtrain, one_question("a " * 99, "a " * 40, 0), *SMALL_WINDOWS)
    assert (converted.result["answers_too_long"], converted.result["windows_with_answer"]) == (1, 0)
    assert "no window holds" in converted.stderr and "id q:" in converted.stderr


def test_counts_agree_with_the_dump(squadtrain):
    rows = [row | {"context": row["context"] + " and" * 50} for row in clean_rows()]
    for flags in [(), ("--max-negative-windows", 2)]:
        converted = convert(squadtrain, rows, *SMALL_WINDOWS, *flags)
        positive = sum(window["start_position"] > 0 for window in converted.windows)
        assert converted.result["windows_with_answer"] == positive >= 5
        assert converted.result["windows"] == len(converted.windows)
        assert converted.result["tokens"] == sum(len(window["input_ids"]) for window in converted.windows)
    assert len(converted.windows) == positive + 2 * 5


@pytest.mark.tsan
def test_threads_keep_the_order_of_the_file(squadtrain):
    contexts = [f"{letter} of " * 900 for letter in "abc"] + ["a town"] * 20
    rows = [
        {"id": i, "question": "Who?", "context": contexts[i % 23], "answers": [], "is_impossible": True}
        for i in range(1100)
    ]
    one, many = (convert(squadtrain, rows, "--threads", threads, "--max-negative-windows", 3) for threads in (1, 4))
    assert (one.windows, one.result) == (many.windows, many.result)
    assert list(dict.fromkeys(window["id"] for window in many.windows)) == [str(i) for i in range(1100)]


def test_unknown_tokens_and_shared_contexts_are_warned_of(squadtrain):
    assert (
        "unknown to the model's vocabulary" in convert(squadtrain, one_question("北京是中国的首都", "北京", 0)).stderr
    )
    dev = write(squadtrain, clean_rows()[3:] + one_question("ox", "ox", 0), "dev")
    assert "1 of the 2 contexts" in convert(squadtrain, INPUTS / "clean.json", "--dev-file", dev).stderr


def test_text_from_a_file_never_reaches_the_terminal_as_control_codes(squadtrain):
    codes = "\x1b[2J\x9b\x07\r"
    rows = [*clean_rows(), {"id": codes, "question": "q", "context": "c", "answer": "a" + codes + "z"}]
    outcome = squadtrain("features", "--model", MODEL, "--train-file", write(squadtrain, rows))
    assert outcome.result["notes"][0]["id"] == codes and "[2J" in outcome.stderr
    assert not set(outcome.stdout + outcome.stderr) & set("\x1b\x9b\x07")


def model_with(squadtrain, real_data, vocabulary):
    shutil.copy(real_data / "vocab" / f"{vocabulary}-vocab.txt", squadtrain.folder / "vocab.txt")
    write(squadtrain, {"do_lower_case": "uncased" in vocabulary}, "tokenizer_config.json")
    return squadtrain.folder


@pytest.mark.parametrize("case", CHECKSUMS)
def test_windows_and_labels_equal_hugging_faces(squadtrain, real_data, case):
    vocabulary, name = case.split()
    model, dump = model_with(squadtrain, real_data, vocabulary), squadtrain.folder / "dump"
    outcome = squadtrain(
        "features", "--model", model, "--train-file", real_data / name, "--doc-overlap", 128, "--dump", dump
    )
    assert {"windows": outcome.result["windows"], "sha256": hashlib.sha256(dump.read_bytes()).hexdigest()} == CHECKSUMS[
        case
    ]
    dump.unlink()


@pytest.mark.parametrize(
    "role, name, expected",
    [
        ("--train-file", "squad/dev-v1.1.json", {"examples": 10570, "windows": 10833}),
        ("--train-file", "squad/dev-v2.0.json", {"examples": 11873, "unanswerable": 5945}),
        ("--train-file", "other/cmrc2018_trial.json", {"examples": 1002, "repaired": 5}),
        ("--train-file", "other/covidqa_200423.json", {"examples": 1380, "repaired": 234}),
        ("--train-file", "other/haystack_nq_dev_subset_v2.json", {"examples": 6, "unanswerable": 2}),
        ("--dev-file", "other/blind-test-v2.0.json", {"examples": 5915, "unanswerable": 0}),
    ],
)
def test_real_files_are_read_whole(squadtrain, real_data, role, name, expected):
    model = model_with(squadtrain, real_data, "bert-base-uncased")
    result = squadtrain("features", "--model", model, role, real_data / name).result
    assert {key: result[key] for key in expected} == expected
