"""Checks that transformers loads a trained folder whole, and answers as the program did.

    python tests/reference/models/same_answers.py MODEL DEV.json PREDICTIONS.json

Windows and decoding follow the settings saved in MODEL's config.json. `--families PROGRAM` instead trains each tiny
model of tests/fixtures/models for a few steps, and checks those folders.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from common import DOC_OVERLAP, FAMILIES, MAX_SEQ_LENGTH, MODELS, QUESTIONS, Window, read_questions, run


def load_whole(folder):
    model, report = transformers.AutoModelForQuestionAnswering.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert model.dtype == torch.float32
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def context_ranges(length, room, settings):
    stride = min(settings["doc_stride"], room) if "doc_stride" in settings else room - settings["doc_overlap"]
    ranges = [range(min(room, length))]
    while ranges[-1].stop < length:
        first = ranges[-1].start + stride
        ranges.append(range(first, min(first + room, length)))
    return ranges


def with_most_context(ranges, token):
    """Google's rule for the one window in which a token may start an answer."""
    holding = [span for span in ranges if token in span]
    return max(holding, key=lambda span: min(token - span.start, span.stop - 1 - token) + 0.01 * len(span))


def answer(model, tokenizer, question, context, settings):
    backend = tokenizer.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    asked, read = (backend.encode(text, add_special_tokens=False) for text in (question, context))
    asked.truncate(settings["max_query_length"])
    pair = backend.post_process(asked, read)
    pair_types = pair.type_ids if "token_type_ids" in tokenizer.model_input_names else [0] * len(pair)
    places = [i for i, sequence in enumerate(pair.sequence_ids) if sequence == 1]
    first, room = places[0], settings["max_seq_length"] - (len(pair) - len(places))
    offsets = read.offsets  # the pair's have had the space before a word trimmed twice
    ranges = context_ranges(len(places), room, settings)

    candidates, null_scores = [], []
    for span in ranges:
        chosen = [*range(first), *(first + token for token in span), *range(places[-1] + 1, len(pair))]
        ids, types = ([values[i] for i in chosen] for values in (pair.ids, pair_types))
        output = run(model, Window(ids, types, 0, 0))
        logits = output.start_logits[0], output.end_logits[0]
        null_scores.append(float(logits[0][0] + logits[1][0]))
        starts, ends = (side.argsort(descending=True)[: settings["n_best_size"]].tolist() for side in logits)
        for start in starts:
            begin = span.start + start - first
            if begin not in span or with_most_context(ranges, begin) != span:
                continue
            for end in ends:
                last = span.start + end - first
                if last in span and 0 <= last - begin < settings["max_answer_length"]:
                    text = context[offsets[begin][0] : offsets[last][1]].strip()
                    candidates.append((float(logits[0][start] + logits[1][end]), text))
    score, text = max((candidate for candidate in candidates if candidate[1]), default=(-float("inf"), ""))
    abstains = settings.get("allow_no_answer") is True and min(null_scores) - score > settings["null_threshold"]
    return "" if abstains else text


@torch.no_grad()
def compare(folder, data, predictions_path):
    model, tokenizer = load_whole(folder)
    predictions = json.loads(Path(predictions_path).read_text(encoding="utf-8"))
    asked = [(question, context) for question, context in read_questions(data) if str(question["id"]) in predictions]
    same = 0
    for question, context in asked:
        theirs = answer(model, tokenizer, question["question"], context, model.config.squadtrain)
        ours = predictions[str(question["id"])]
        same += theirs == ours
        if theirs != ours:
            print(f"{question['id']}: {ours!r} here, {theirs!r} in transformers")
    print(f"{type(model).__name__}: {same} of {len(predictions)} answers are the same")
    return same == len(predictions) > 0


def train_and_compare(program, family, folder):
    windows = ["--max-seq-length", MAX_SEQ_LENGTH, "--max-query-length", 24, "--doc-overlap", DOC_OVERLAP]
    data = ["--train-file", QUESTIONS, "--dev-file", QUESTIONS, "--max-steps", 20, "--learning-rate", 3e-3]
    command = [program, "--model", MODELS / family, "--output-dir", folder, *windows, *data]
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    assert transformers.AutoConfig.from_pretrained(folder).model_type == family
    return compare(folder, QUESTIONS, folder / "predictions.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="*", metavar="MODEL DEV.json PREDICTIONS.json")
    parser.add_argument("--families", metavar="PROGRAM")
    arguments = parser.parse_args()
    if len(arguments.paths) != (0 if arguments.families else 3):
        parser.error("give three paths, or --families alone")
    if arguments.paths:
        sys.exit(0 if compare(*arguments.paths) else 1)
    with tempfile.TemporaryDirectory() as scratch:
        agreed = [train_and_compare(arguments.families, family, Path(scratch, family)) for family in FAMILIES]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
