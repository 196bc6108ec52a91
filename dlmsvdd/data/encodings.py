"""Decode text that does not say how it is encoded."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import charset_normalizer

_MARKS = (  # UTF-32 first, since its little-endian mark starts with that of UTF-16
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ASIAN = ["cp932", "gbk", "cp949", "cp950"]
_SPREADSHEET_PAGES = ["cp1252", "cp1250", "cp1251", *_ASIAN, "cp1253", "cp1254", "cp1257", "mac_roman", "cp850"]
_ZIP_PAGES = ["cp850", "cp852", "cp866", *_ASIAN]
_SAMPLE_BYTES = 100_000


def possible_texts(data: bytes) -> Iterator[str]:
    """The text, if it is Unicode. Otherwise its reading in each code page that fits, the likeliest first."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    head = data[:200]
    if encoding is None and head.count(0) > len(head) / 4:
        encoding = "utf-16-be" if head[::2].count(0) > head[1::2].count(0) else "utf-16-le"
    if encoding:
        yield data.decode(encoding, "replace")
        return
    try:
        text = data.decode("utf-8")
    except UnicodeDecodeError:
        data = data.removeprefix(codecs.BOM_UTF8)
        for page in _ranked(data, _SPREADSHEET_PAGES):
            with suppress(UnicodeDecodeError):
                yield data.decode(page)
    else:
        yield text


def guess_name_encoding(names: Sequence[bytes]) -> str:
    """A code page in which all these ZIP entry names decode."""
    data = b"\n".join(names)
    for page in _ranked(data, _ZIP_PAGES):
        with suppress(UnicodeDecodeError):
            data.decode(page)
            return page
    return "cp437"


def _ranked(data: bytes, pages: list[str]) -> list[str]:
    """The first of ``pages`` is the Western one. Statistics on a few accented letters would often miss it."""
    foreign = b"\n".join(line for line in data[:_SAMPLE_BYTES].splitlines() if not line.isascii())
    runs = re.findall(r"[^\x00-\x7f]+", foreign.decode(pages[0], "replace"))
    if all(len(run) <= 2 and re.fullmatch("[À-ÿŒœŠšŽž°µ€\u2013\u2019]+", run) for run in runs):
        return pages
    guesses = [match.encoding for match in charset_normalizer.from_bytes(foreign, cp_isolation=pages)]
    ranked = list(dict.fromkeys([*guesses, *pages]))
    if re.search("[\u4e00-\u9fff]", foreign.decode("cp949", "replace")):  # Chinese read as Korean; names avoid hanja
        ranked.sort(key=lambda page: page == "cp949")
    return ranked
