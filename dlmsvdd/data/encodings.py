"""Decode text that does not say how it is encoded."""

import math
import re
from collections.abc import Sequence

import charset_normalizer

UTF8_HINT = "if names look garbled, save the manifest or ZIP in UTF-8"
# Byte-order marks, also as a code page reads them; the NULs of UTF-16 without one; zero-width spaces; DOS's end mark.
_INVISIBLE = re.compile("^(ï»¿|ÿþ|þÿ)|[\ufeff\0\u200b\x1a]")


def decode_text(data: bytes, code_pages: Sequence[str] = ("cp1252", "latin_1")) -> tuple[str, bool]:
    """Return the text, and whether it was Unicode. If not, it is read in one of `code_pages`, which may be wrong.

    The last code page must accept any bytes.
    """
    # A one-byte sample makes validity decide. The library's statistics suit prose: on lists of file names they take
    # UTF-8 for a code page, and one code page for another.
    encodings = ["utf_8", "utf_16", "utf_32", *code_pages]
    match = charset_normalizer.from_bytes(
        data, cp_isolation=encodings, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    )[0]
    return _INVISIBLE.sub("", str(match)), match.encoding.startswith("utf")
