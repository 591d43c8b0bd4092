"""From a file's bytes to its lines, whatever saved it."""

import codecs
import re

from minerctl.cli.lists.reading import Unreadable

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLOURS_AND_INVISIBLES = re.compile("\x1b\\[[0-9;]*m|[\ufeff\u200b\u200e\u200f\u2060\x1a]")
_WIDE_DIGITS = {0xFF10 + digit: str(digit) for digit in range(10)}
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


def lines(data: bytes) -> list[str]:
    if data.startswith(_WORKBOOKS):
        raise Unreadable(1, "this is a workbook or an archive, not text; save the sheet as CSV")
    text = _COLOURS_AND_INVISIBLES.sub("", _decode(data)).translate(_WIDE_DIGITS)
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def unfenced(lines: list[str]) -> list[str]:
    """Without a code fence around the whole, which comes along when a list is copied."""
    filled = [index for index, text in enumerate(lines) if text.strip()]
    fences = [index for index in filled if lines[index].startswith("```")]
    is_fenced = fences == filled[:1] + filled[-1:]
    return ["" if is_fenced and index in fences else text for index, text in enumerate(lines)]


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if encoding is not None:
        return data.decode(encoding, "replace")
    # What is not UTF-8 is most likely from Windows. An issue is ASCII, so a wrong guess is no harm.
    return _NOT_UTF_8.sub(
        lambda stray: bytes([ord(stray[0]) & 0xFF]).decode("cp1252", "replace"),
        data.decode("utf-8", "surrogateescape"),
    )
