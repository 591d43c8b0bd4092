"""The commands that keep going: `ledger list --follow`, `logs`, `poll --wait` and `track`."""

import codecs
import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from minerctl.cli import output, views
from minerctl.cli.call import Call
from minerctl.cli.views.table import clip, print_lines, terminal_size
from minerctl.cli.views.words import pull_name, span
from minerctl.errors import MinerdError, Unavailable, printable
from minerctl.logs import AttemptLog
from minerctl.wire import Connection, Json

RETRY_SECONDS = 0.2
_LONG_POLL_SECONDS = 60
_REDRAW_SECONDS = 1
_FIRST_LOOK_SECONDS = 3
T = TypeVar("T")
_STYLE = re.compile(r"\x1b\[[0-9;:?]{0,40}[mKGhl]")
"""Colours and progress-bar codes carry no information, so they are dropped, not escaped."""
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-9;:?]{0,40})?)\Z")
_LINE_BREAK = re.compile(r"\r\n?")
_BETWEEN_BREAKS = re.compile(r"[^\n\t]+")


def until_answered(ask: Callable[[], T]) -> T:
    """Repeat the call until the daemon answers, so that a restart does not end the command."""
    has_warned = False
    while True:
        try:
            return ask()
        except Unavailable:
            if not has_warned and sys.stderr.isatty():
                print("the daemon is away; waiting for it", file=sys.stderr)
        has_warned = True
        time.sleep(RETRY_SECONDS)


def _event_pages(daemon: Connection, params: Json) -> Iterator[list[Json]]:
    page = daemon.call("events.read", params)
    # Later reads use the cursor alone. A filter relative to the present would skip events.
    next_params = {
        key: value for key, value in params.items() if key not in ("fromNow", "agoSeconds")
    }
    while True:
        yield page["events"]
        next_params.update(after=page["cursor"], waitSeconds=_LONG_POLL_SECONDS)
        page = until_answered(lambda: daemon.call("events.read", next_params))


def follow(daemon: Connection, params: Json, as_json: bool) -> None:
    output.flush_each_line()
    if as_json:
        for events in _event_pages(daemon, params):
            print_lines(map(json.dumps, events))
    else:
        views.show("ledger list", {"pages": _event_pages(daemon, params)}, params)


def print_log(call: Call) -> None:
    following = call.params.pop("follow", False)
    number = call.params.pop("attempt", None)
    log = AttemptLog(call.daemon, call.params, number)
    pieces = log.pieces(following)
    texts = codecs.iterdecode(pieces, "utf-8", "replace")
    if call.as_json and following:
        output.flush_each_line()
        print_lines(json.dumps({"text": text}) for text in texts)
    elif call.as_json:
        call.print({"attempt": log.attempt, "text": "".join(texts)})
    elif sys.stdout.isatty():
        for text in sanitized(texts):
            print(text, end="", flush=True)
    else:
        for piece in pieces:
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()


def after_first_look(daemon: Connection, track: Json) -> Json:
    """Wait briefly for GitHub's answer about a new track, so that a mistyped name shows at once."""
    name, deadline = track["repoFullName"], time.monotonic() + _FIRST_LOOK_SECONDS
    with suppress(MinerdError):  # The track has been added, whatever happens here.
        while not (track["lastLookedAt"] or track["lastError"]) and time.monotonic() < deadline:
            time.sleep(RETRY_SECONDS)
            tracks = daemon.call("track.list", {})["tracks"]
            track = next((listed for listed in tracks if listed["repoFullName"] == name), track)
    return track


def with_hold(daemon: Connection, entry: Json) -> Json:
    """Wait briefly for GitHub's answer about a tracked issue, so that its hold shows at once."""
    item = {key: entry[key] for key in ("repoFullName", "identifier", "apiBaseUrl")}
    deadline = time.monotonic() + _FIRST_LOOK_SECONDS
    with suppress(MinerdError):  # The item has been added, whatever happens here.
        while not entry.get("title") and time.monotonic() < deadline:
            story = daemon.call("show", item)
            if not (story.get("nextMove") and story["entry"]):
                break
            entry = entry | {key: story["entry"][key] for key in ("title", "heldBecause")}
            time.sleep(0 if entry["title"] else RETRY_SECONDS)
    return entry


def poll_with_progress(daemon: Connection, params: Json) -> Json:
    finished = threading.Event()
    progress_connection = Connection(daemon.path, timeout=1)
    reporter = threading.Thread(
        target=_show_progress, args=(progress_connection, params, finished), daemon=True
    )
    reporter.start()
    try:
        return daemon.call("poll", params)
    finally:
        finished.set()
        reporter.join()
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _show_progress(daemon: Connection, params: Json, finished: threading.Event) -> None:
    started = time.monotonic()
    since, state = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime()), "asking GitHub"
    while True:
        line = f"{pull_name(params)}: waited {span(time.monotonic() - started)}, {state}"
        size = terminal_size()
        line = clip(printable(line), (size.columns if size else 80) - 1)
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        if finished.wait(_REDRAW_SECONDS):
            return
        with suppress(MinerdError):
            pages = daemon.pages("status", {"repoFullName": params["repoFullName"]})
            for row in (row for page in pages for row in page["rows"]):
                if row["prNumber"] != params["prNumber"]:
                    continue
                if (row["lastErrorAt"] or "") >= since:
                    state = row["lastError"]
                elif (row["lastPolledAt"] or "") >= since:
                    state = f"CI is {row['ciState']}"


def _safe(text: str) -> str:
    text = _LINE_BREAK.sub("\n", _STYLE.sub("", text))
    return _BETWEEN_BREAKS.sub(lambda found: printable(found[0]), text)


def sanitized(pieces: Iterable[str]) -> Iterator[str]:
    """Make an agent's output safe for a terminal, and end it with a line break."""
    pending, ends_line = "", True
    for piece in pieces:
        text = pending + piece
        # What may be the first half of an escape sequence waits for the next piece.
        unfinished = _UNFINISHED.search(text, max(len(text) - 50, 0))
        pending = unfinished[0] if unfinished else ""
        if safe := _safe(text.removesuffix(pending)):
            ends_line = safe.endswith("\n")
            yield safe
    if pending.strip() or not ends_line:
        yield printable(pending.strip()) + "\n"
