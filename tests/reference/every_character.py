"""Prints tests/fixtures/tokenizers/every-character.json: checksums of what Hugging Face's steps make of all Unicode."""

import json
import zlib

from tokenizers import normalizers, pre_tokenizers

BATCH = 2048
NORMALIZERS = [
    normalizers.BertNormalizer(lowercase=True),
    normalizers.BertNormalizer(lowercase=False),
    normalizers.NFC(),
    normalizers.NFKC(),
    normalizers.Sequence([normalizers.Nmt(), normalizers.StripAccents()]),
]
SPLITTERS = [
    pre_tokenizers.BertPreTokenizer(),
    pre_tokenizers.Whitespace(),
    pre_tokenizers.ByteLevel(add_prefix_space=False),
]


def texts(frame):
    for first in range(0, 0x110000, BATCH):
        if first != 0xD800:
            yield "".join(frame.replace("@", chr(code)) for code in range(first, first + BATCH))


def row(step, role, frame, rewrite):
    checksum = 0
    for text in texts(frame):
        checksum = zlib.crc32(rewrite(text).encode(), checksum)
    return json.dumps({role: json.loads(step.__getstate__()), "frame": frame, "crc32": checksum})


def words_of(splitter):
    return lambda text: "".join(text[start:end] + "|" for _, (start, end) in splitter.pre_tokenize_str(text))


def main():
    rows = [row(step, "normalizer", "a@\u0323", step.normalize_str) for step in NORMALIZERS]
    rows += [row(step, "pre_tokenizer", "a@1", words_of(step)) for step in SPLITTERS]
    print("[" + ",\n".join(rows) + "]")


if __name__ == "__main__":
    main()
