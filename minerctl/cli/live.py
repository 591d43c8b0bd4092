"""The commands that keep going: `ledger list --follow`, `status --watch` and `poll --wait`."""

from __future__ import annotations

import json
import sys
import threading
import time
from contextlib import suppress

from minerctl.cli import output, views
from minerctl.cli.views.status import whole
from minerctl.cli.views.table import clip, terminal_size
from minerctl.cli.views.words import pull_name, span
from minerctl.errors import MinerdError, Unavailable, printable
from minerctl.wire import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from minerctl.wire import Json

_RETRY_SECONDS = 0.2
_LONG_POLL_SECONDS = 60
_REDRAW_SECONDS = 1
_BEYOND_ANY_SEQ = 2**62


def _call_until_answered(daemon: Connection, method: str, params: Json) -> Json:
    """Outlasts a restart of the daemon."""
    told = False
    while True:
        try:
            return daemon.call(method, params)
        except Unavailable:
            if not told and sys.stderr.isatty():
                print("the daemon is away; waiting for it", file=sys.stderr)
        told = True
        time.sleep(_RETRY_SECONDS)


def _event_pages(daemon: Connection, params: Json) -> Iterator[list[Json]]:
    page = daemon.call("events.read", params)
    while True:
        yield page["events"]
        params = {**params, "after": page["cursor"], "waitSeconds": _LONG_POLL_SECONDS}
        page = _call_until_answered(daemon, "events.read", params)


def follow(daemon: Connection, params: Json, as_json: bool) -> None:
    output.flush_each_line()
    if as_json:
        for events in _event_pages(daemon, params):
            views.print_lines(map(json.dumps, events))
    else:
        views.show("ledger list", {"pages": _event_pages(daemon, params)}, params)


def watch_status(daemon: Connection, params: Json, as_json: bool) -> None:
    shape = {"all": True} if params.pop("all", False) else {}
    cursor = daemon.call("events.read", {"since": _BEYOND_ANY_SEQ})["cursor"]
    shown = None
    while True:
        status = _call_until_answered(daemon, "status", params)
        if not as_json and (size := terminal_size()):
            lines = whole(status, shape)
            if len(lines) >= size.lines:
                lines[size.lines - 2 :] = [f"({len(lines) - size.lines + 2} more lines)"]
            print("\x1b[H" + "".join(f"\x1b[K{line}\n" for line in lines), end="\x1b[J", flush=True)
        elif status != shown:
            text = [output.json_line(status)] if as_json else [*whole(status, shape), ""]
            views.print_lines(text)
        shown = status
        time.sleep(_RETRY_SECONDS)
        # Renewals and failed polls write no event, so the wait is short.
        wait = {"after": cursor, "waitSeconds": _REDRAW_SECONDS}
        cursor = _call_until_answered(daemon, "events.read", wait)["cursor"]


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
            for row in daemon.call("status", {"repoFullName": params["repoFullName"]})["rows"]:
                if row["prNumber"] != params["prNumber"]:
                    continue
                if (row["lastErrorAt"] or "") >= since:
                    state = row["lastError"]
                elif (row["lastPolledAt"] or "") >= since:
                    state = f"CI is {row['ciState']}"
