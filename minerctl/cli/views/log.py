"""What an agent printed, made safe for a terminal."""

from __future__ import annotations

import re

from minerctl.cli.views.table import Piece
from minerctl.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from minerctl.wire import Json

_STYLE = re.compile(r"\x1b\[[0-9;:?]{0,40}[mKGhl]")
"""Colours and the twitches of a progress bar say nothing, so they go. The rest is spelled out."""
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-9;:?]{0,40})?)\Z")
_LINE_BREAK = re.compile(r"\r\n?")
_BETWEEN_BREAKS = re.compile(r"[^\n\t]+")


def _safe(text: str) -> Piece:
    text = _LINE_BREAK.sub("\n", _STYLE.sub("", text))
    return Piece(_BETWEEN_BREAKS.sub(lambda found: printable(found[0]), text))


def harmless(result: Json, params: Json) -> Iterator[str]:
    held, ended = "", True
    for piece in result["pieces"]:
        text = held + piece
        # What may be half of a sequence waits for the next piece.
        unfinished = _UNFINISHED.search(text, max(len(text) - 50, 0))
        held = unfinished[0] if unfinished else ""
        if safe := _safe(text.removesuffix(held)):
            ended = safe.endswith("\n")
            yield safe
    if held.strip() or not ended:
        yield held.strip()
