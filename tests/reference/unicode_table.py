"""Prints src/text/unicode_table.c, by asking Hugging Face's tokenizers about every code point."""

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

CODES = [code for code in range(0x110000) if not 0xD800 <= code < 0xE000]
SPACE, CONTROL, PUNCTUATION, NONSPACING, MARK, LETTER, NUMBER, WORD, NORMALIZES, IDEOGRAPH = (
    1 << bit for bit in range(10)
)
CLASS_BITS = 11
PER_LINE = 8
SEPARATOR = "|~"  # no step changes it, and no character becomes it


def normalized(normalizer, frame="{}"):
    """Each character, and what becomes of it inside the frame."""
    for first in range(0, len(CODES), 20000):
        batch = CODES[first : first + 20000]
        text = normalizer.normalize_str(SEPARATOR.join(frame.format(chr(code)) for code in batch))
        yield from zip(map(chr, batch), text.split(SEPARATOR), strict=True)


def isolated(splitter):
    """The characters that become a word of their own between two letters."""
    for first in range(0, len(CODES), 2000):
        batch = CODES[first : first + 2000]
        words = splitter.pre_tokenize_str("".join("a" + chr(code) for code in batch) + "a")
        spans = {span for _, span in words}
        yield from (chr(code) for i, code in enumerate(batch) if (2 * i + 1, 2 * i + 2) in spans)


def matching(pattern):
    return [char for char, left in normalized(normalizers.Replace(Regex(pattern), "")) if not left]


def bert(step):
    steps = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
    return normalized(normalizers.BertNormalizer(**{name: name == step for name in steps}))


def members():
    spaces = set(matching(r"\s"))
    decomposing = {char for char, result in normalized(normalizers.NFD()) if result != char}
    # A character with a combining class lets the two marks around it change places.
    frame = "\u0345{}\u0334"
    return {
        SPACE: spaces,
        CONTROL: [char for char, left in bert("clean_text") if not left],
        PUNCTUATION: isolated(pre_tokenizers.BertPreTokenizer()),
        NONSPACING: {char for char, left in bert("strip_accents") if not left} - decomposing,
        MARK: [char for char, left in normalized(normalizers.StripAccents()) if not left],
        LETTER: matching(r"\p{L}"),
        NUMBER: matching(r"\p{N}"),
        WORD: set(map(chr, CODES)) - set(isolated(pre_tokenizers.Whitespace())) - spaces,
        NORMALIZES: [char for char, new in normalized(normalizers.NFKD(), frame) if new != frame.format(char)],
        IDEOGRAPH: [char for char, spaced in bert("handle_chinese_chars") if spaced != char],
    }


def main():
    classes = [0] * 0x110000
    for bit, chars in members().items():
        for char in chars:
            classes[ord(char)] |= bit
    runs = [code << CLASS_BITS | bits for code, bits in enumerate(classes) if not code or bits != classes[code - 1]]
    print(f"/* Written by tests/reference/unicode_table.py from tokenizers {tokenizers.__version__}. Do not edit. */")
    print('#include "text/unicode.h"\n\n/* clang-format off */\nconst uint32_t CLASS_RUNS[] = {')
    for first in range(0, len(runs), PER_LINE):
        print("    " + " ".join(f"0x{run:08x}," for run in runs[first : first + PER_LINE]))
    print("};\n/* clang-format on */\n\nconst size_t CLASS_RUN_COUNT = sizeof CLASS_RUNS / sizeof CLASS_RUNS[0];")


if __name__ == "__main__":
    main()
