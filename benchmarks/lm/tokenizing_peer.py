"""Writes a text's tokens as uint16 with the `tokenizers` library, and prints the seconds it took.

Usage: tokenizing_peer.py MODEL TEXT TOKENS.bin PART_CHARACTERS

The library uses its cores only on a batch, so the text is read in batches of parts. A part ends
before a space between two letters, where a byte-level tokenizer's word ends anyway.
"""

import array
import itertools
import re
import sys
import time
from collections.abc import Iterator
from typing import TextIO

import tokenizers

_BATCH_CHARACTERS = 1 << 20
_CUT = re.compile(r"[a-z](?= [a-z])")


def parts(file: TextIO, size: int) -> Iterator[str]:
    rest = ""
    while block := file.read(_BATCH_CHARACTERS):
        text, start = rest + block, 0
        while cut := _CUT.search(text, start + size):
            yield text[start : cut.end()]
            start = cut.end()
        rest = text[start:]
    yield rest


def main(model: str, text: str, tokens: str, part_characters: str) -> None:
    start, size = time.perf_counter(), int(part_characters)
    tokenizer = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    with open(text, encoding="utf-8", newline="") as file, open(tokens, "wb") as out:
        stream = parts(file, size)
        while batch := list(itertools.islice(stream, _BATCH_CHARACTERS // size)):
            for encoding in tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                array.array("H", encoding.ids).tofile(out)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
