"""Writes tests/fixtures/squad/v2-*.json: questions of several windows each, and what PyTorch and the rules of
Google's run_squad.py and the official v2.0 script make of them with the tiny BERT.

    python tests/reference/squad/decoding.py

The model is untrained, so the gold answers are drawn from its own n-best lists: that gives the threshold work to do.
"""

import collections
import itertools
import json
import math
import random
import re
import string
from pathlib import Path

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
LENGTH, STRIDE, N_BEST, LONGEST = 48, 14, 12, 10
WORDS = "the town river people built first year one two three after in of was, it. Zoë 1911 (or) Which".split()
Window = collections.namedtuple("Window", "first count prefix start_logits end_logits")
Span = collections.namedtuple("Span", "text begin start_logit end_logit")


def run_windows(model, tokenizer, question, context):
    asked = tokenizer(question)["input_ids"]
    told = tokenizer(context, add_special_tokens=False, return_offsets_mapping=True)
    windows, first = [], 0
    while True:
        part = told["input_ids"][first : first + LENGTH - len(asked) - 1]
        ids = [*asked, *part, tokenizer.sep_token_id]
        types = [0] * len(asked) + [1] * (len(part) + 1)
        with torch.no_grad():
            output = model(input_ids=torch.tensor([ids]), token_type_ids=torch.tensor([types]))
        windows.append(
            Window(first, len(part), len(asked), output.start_logits[0].tolist(), output.end_logits[0].tolist())
        )
        if first + len(part) == len(told["input_ids"]):
            return windows, told["offset_mapping"]
        first += min(len(part), STRIDE)


def window_with_most_context(windows, token):
    holding = [window for window in windows if window.first <= token < window.first + window.count]
    return max(holding, key=lambda w: min(token - w.first, w.first + w.count - 1 - token) + 0.01 * w.count)


def score(span):
    return span.start_logit + span.end_logit


def decode(windows, offsets, context):
    """The n-best list, and the null odds."""
    spans = []
    for window in windows:
        starts, ends = (sorted(range(len(side)), key=lambda p, side=side: -side[p])[:N_BEST] for side in window[3:])
        for start in starts:
            for end in ends:
                if not window.prefix <= start <= end < window.prefix + window.count or end - start + 1 > LONGEST:
                    continue
                first, last = (position - window.prefix + window.first for position in (start, end))
                if window_with_most_context(windows, first) is window:
                    begin = offsets[first][0]
                    spans.append(
                        Span(
                            context[begin : offsets[last][1]], begin, window.start_logits[start], window.end_logits[end]
                        )
                    )
    null = min((Span("", 0, window.start_logits[0], window.end_logits[0]) for window in windows), key=score)
    best = {}
    for span in sorted([*spans, null], key=score, reverse=True):
        if len(best) < N_BEST:
            best.setdefault(span.text, span)
    best.setdefault("", null)
    return list(best.values()), score(null) - max(map(score, spans))


def label(window, offsets, answer):
    if answer:
        first = [begin for begin, _ in offsets].index(answer.begin)
        last = [end for _, end in offsets].index(answer.begin + len(answer.text))
        if window.first <= first and last < window.first + window.count:
            return [token - window.first + window.prefix for token in (first, last)]
    return [0, 0]


def cross_entropy(logits, position):
    return math.log(sum(map(math.exp, logits))) - logits[position]


def words_of(text):
    text = "".join(character for character in text.lower() if character not in string.punctuation)
    return re.sub(r"\b(a|an|the)\b", " ", text).split()


def f1(answer, gold):
    answer, gold = words_of(answer), words_of(gold)
    if not answer or not gold:
        return float(answer == gold)
    return 2 * (collections.Counter(answer) & collections.Counter(gold)).total() / (len(answer) + len(gold))


def main():
    folder = FIXTURES / "models" / "bert"
    model, tokenizer = (
        AutoModelForQuestionAnswering.from_pretrained(folder).eval(),
        AutoTokenizer.from_pretrained(folder),
    )
    draw = random.Random(2)
    rows, lists, odds, labels, losses, outcomes = [], {}, {}, [], [], []
    for number in range(24):
        key = f"q{number}"
        size = draw.randint(2, 4) if number % 2 else draw.randint(30, 80)  # few spans leave "" a place among them
        question, context = (
            " ".join(draw.choices(WORDS, k=3)) + "?",
            " ".join(draw.choices(WORDS, k=size)),
        )
        windows, offsets = run_windows(model, tokenizer, question, context)
        spans, odds[key] = decode(windows, offsets, context)
        total = sum(math.exp(score(span)) for span in spans)
        lists[key] = [[span.text, *(round(x, 5) for x in (math.exp(score(span)) / total, *span[2:]))] for span in spans]
        answers = [span for span in spans if span.text]
        gold = None if number % 3 == 0 else answers[-1 if number % 4 == 0 else 0]
        listed = [{"text": gold.text, "answer_start": gold.begin}] if gold else []
        rows.append({"id": key, "question": question, "context": context, "answers": listed, "is_impossible": not gold})
        outcomes.append((odds[key], f1(answers[0].text, gold.text if gold else ""), float(not gold)))
        for window in windows:
            labels.append(label(window, offsets, gold))
            losses.append(sum(map(cross_entropy, window[3:], labels[-1])) / 2)

    def f1_at(threshold):
        return 100 * sum(silent if odds > threshold else spoken for odds, spoken, silent in outcomes) / len(outcomes)

    assert min(b - a for a, b in itertools.pairwise(sorted(odds.values()))) > 2e-4, "rounding could reorder them"
    assert any(entries[-1][0] for entries in lists.values()), "the null answer is always last"
    threshold = max(sorted(odds.values()), key=f1_at)
    expected = {
        "flags": f"--max-seq-length {LENGTH} --max-query-length 24 --doc-stride {STRIDE}".split(),
        "decoding_flags": f"--n-best-size {N_BEST} --max-answer-length {LONGEST}".split(),
        "labels": labels,
        "loss": sum(losses) / len(losses),
        "f1_at_zero": f1_at(0),
        "best_threshold": threshold,
        "best_f1": f1_at(threshold),
        "null_odds": odds,
        "nbest": lists,
    }
    (FIXTURES / "squad" / "v2-questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (FIXTURES / "squad" / "v2-expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
