"""The commands that keep going: `ledger list --follow`, `logs` and `poll --wait`."""

from __future__ import annotations

import codecs
import json
import sys
import threading
import time
from contextlib import suppress
from typing import TypeVar

from minerctl.cli import output, views
from minerctl.cli.views.table import clip, terminal_size
from minerctl.cli.views.words import pull_name, span
from minerctl.errors import MinerdError, Unavailable, printable
from minerctl.logs import Log
from minerctl.wire import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from minerctl.cli.actions import Call
    from minerctl.wire import Json

RETRY_SECONDS = 0.2
_LONG_POLL_SECONDS = 60
_REDRAW_SECONDS = 1
T = TypeVar("T")


def until_answered(ask: Callable[[], T]) -> T:
    """Outlasts a restart of the daemon."""
    told = False
    while True:
        try:
            return ask()
        except Unavailable:
            if not told and sys.stderr.isatty():
                print("the daemon is away; waiting for it", file=sys.stderr)
        told = True
        time.sleep(RETRY_SECONDS)


def _event_pages(daemon: Connection, params: Json) -> Iterator[list[Json]]:
    page = daemon.call("events.read", params)
    # From here on the cursor says where we are. "Now" would move, and skip what came between.
    later = {key: value for key, value in params.items() if key not in ("fromNow", "agoSeconds")}
    while True:
        yield page["events"]
        later.update(after=page["cursor"], waitSeconds=_LONG_POLL_SECONDS)
        page = until_answered(lambda: daemon.call("events.read", later))


def follow(daemon: Connection, params: Json, as_json: bool) -> None:
    output.flush_each_line()
    if as_json:
        for events in _event_pages(daemon, params):
            views.print_lines(map(json.dumps, events))
    else:
        views.show("ledger list", {"pages": _event_pages(daemon, params)}, params)


def print_log(call: Call) -> None:
    following = call.params.pop("follow", False)
    number = call.params.pop("attempt", None)
    log = Log(call.daemon, call.params, number)
    pieces = log.pieces(following)
    texts = codecs.iterdecode(pieces, "utf-8", "replace")
    if call.as_json and following:
        output.flush_each_line()
        views.print_lines(json.dumps({"text": text}) for text in texts)
    elif call.as_json:
        call.print({"attempt": log.attempt, "text": "".join(texts)})
    elif sys.stdout.isatty():
        call.print({"pieces": texts})
    else:
        for piece in pieces:
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()


def poll_with_progress(daemon: Connection, params: Json) -> Json:
    finished = threading.Event()
    watcher = Connection(daemon.path, timeout=1)
    reporter = threading.Thread(target=_report, args=(watcher, params, finished), daemon=True)
    reporter.start()
    try:
        return daemon.call("poll", params)
    finally:
        finished.set()
        reporter.join()
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _report(daemon: Connection, params: Json, finished: threading.Event) -> None:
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
