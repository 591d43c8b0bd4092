"""Decoding a list's bytes into lines."""

import re

import charset_normalizer

from minerctl.cli.lists.parsed import Unreadable

_ENCODINGS = ["utf_8", "utf_16", "utf_16_be", "utf_16_le", "utf_32", "cp1252", "latin_1"]
_UNMARKED_UTF_16 = ["utf_16_be", "utf_16_le"]
_ANY_MESS = 100
"""The library refuses text that looks unlike prose, as a table with colour codes does."""
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLOURS_AND_INVISIBLES = re.compile("\x1b\\[[0-9;]*m|[\ufeff\u200b\u200e\u200f\u2060\x1a]")
_WIDE_DIGITS = {0xFF10 + digit: str(digit) for digit in range(10)}


def decode(data: bytes) -> str | None:
    """Return the text, with plain newlines. It is None if the encoding is not a known one."""
    decoded = charset_normalizer.from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        # A list in UTF-16 has zero bytes. Without this, a list as short as `#7` is misread.
        cp_exclusion=None if b"\0" in data else _UNMARKED_UTF_16,
        threshold=_ANY_MESS,
        # Text that mentions an encoding need not be in it.
        preemptive_behaviour=False,
    ).best()
    return None if decoded is None else re.sub("\r\n?", "\n", str(decoded))


def lines(data: bytes) -> list[str]:
    if data.startswith(_WORKBOOKS):
        raise Unreadable(1, "this is a workbook or an archive, not text; save the sheet as CSV")
    if (text := decode(data)) is None:
        raise Unreadable(1, "this is not text in a known encoding; save it as UTF-8")
    return _COLOURS_AND_INVISIBLES.sub("", text).translate(_WIDE_DIGITS).split("\n")


def unfenced(lines: list[str]) -> list[str]:
    """Blank out a code fence around the whole list, which often comes along when it is copied."""
    filled = [index for index, text in enumerate(lines) if text.strip()]
    fences = [index for index in filled if lines[index].startswith("```")]
    is_fenced = fences == filled[:1] + filled[-1:]
    return ["" if is_fenced and index in fences else text for index, text in enumerate(lines)]
