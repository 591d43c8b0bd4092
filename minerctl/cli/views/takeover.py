"""The line to paste that claims an issue, enters its workspace and resumes its agent's session."""

import os
import shlex
from collections.abc import Iterator

from minerctl import refs
from minerctl.cli.views.table import wrapped
from minerctl.cli.views.words import item_name
from minerctl.errors import printable
from minerctl.wire import Json


def _quoted(word: str) -> str:
    """Quote a word for a shell. What a terminal must not be sent is spelt out, byte by byte."""
    if printable(word) == word:
        return shlex.quote(word)
    spelt = (chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in word.encode())
    return f"$'{''.join(spelt)}'"


def lines(story: Json, params: Json) -> Iterator[str]:
    workspace, command = story.get("workspace"), story.get("resumeCommand")
    is_issue = refs.number_in(params["identifier"], "issue:") is not None
    if not is_issue or not (os.path.isdir(workspace) if workspace else command):
        return
    name, entry = item_name(params), story["entry"]
    flags = [word for pair in params["placeFlags"].items() for word in pair]
    words = [*flags, "--", *(["env", "-C", workspace] if workspace else []), *(command or [])]
    where = "" if workspace else ", from the folder where its fleet ran"
    if entry and entry["status"] == "in_progress":
        advice = f"an agent is on it now; to take over, `minerctl stop {name}`, and then{where}:"
    else:
        advice = f"to take over{where} (this claims it, so that no agent starts meanwhile):"
    yield from wrapped(advice, "  ")
    # The line is not wrapped, since a line break in it would be pasted too.
    yield f"  minerctl run {name} {' '.join(map(_quoted, words))}" + (
        "" if command else ' "$SHELL"'
    )
