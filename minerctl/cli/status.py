"""`status` and `status --watch`: from the daemon's pages to a screen, text or one JSON object."""

from __future__ import annotations

import json
import sys
import time
from hashlib import blake2b
from itertools import chain
from tempfile import SpooledTemporaryFile

from minerctl.cli import views
from minerctl.cli.live import RETRY_SECONDS, until_answered
from minerctl.cli.views import screen
from minerctl.cli.views.table import Drawn, terminal_size
from minerctl.cli.views.words import seconds_since, subject_name
from minerctl.errors import InvalidParams, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from minerctl.cli.actions import Call
    from minerctl.wire import Connection, Json

_DAY = 86400
_REDRAW_SECONDS = 1
_BEYOND_ANY_SEQ = 2**62


class Snapshot:
    """Every page. Rows wait in a file: memory stays flat, and a failure leaves no half object."""

    def __init__(self, pages: Iterator[Json]) -> None:
        self._spool = SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._repos: dict[str, Json] = {}
        self._places: dict[str, list[int]] = {}
        """Where in the file each repository's rows are."""
        digest, first = blake2b(), None
        for page in pages:
            for row in page.pop("rows"):
                self._places.setdefault(row["repoFullName"].lower(), []).append(self._spool.tell())
                line = json.dumps(row).encode() + b"\n"
                self._spool.write(line)
                digest.update(line)
            for repo in page.pop("runPortfolio"):
                del repo["prs"]
                self._repos.setdefault(repo["repoFullName"].lower(), repo)
            first = first or page
        self._rest = {k: v for k, v in (first or {}).items() if k not in ("cursor", "more")}
        digest.update(json.dumps([self._rest, self._repos]).encode())
        self.digest = digest.digest()

    def _lines(self, places: Iterable[int]) -> Iterator[str]:
        for place in places:
            self._spool.seek(place)
            yield self._spool.readline().decode().rstrip()

    def _all_lines(self) -> Iterator[str]:
        return self._lines(sorted(chain.from_iterable(self._places.values())))

    def for_views(self) -> Json:
        repos = [self._repos[name] for name in sorted(self._repos)]
        return {**self._rest, "rows": map(json.loads, self._all_lines()), "runPortfolio": repos}

    def print_json(self) -> None:
        def write_list(lines: Iterable[str]) -> None:
            sys.stdout.write("[")
            sys.stdout.writelines(f"{', ' * bool(n)}{line}" for n, line in enumerate(lines))
            sys.stdout.write("]")

        sys.stdout.write('{"ok": true, "rows": ')
        write_list(self._all_lines())
        sys.stdout.write(', "runPortfolio": [')
        for n, name in enumerate(sorted(self._repos)):
            places = self._places.get(name, [])
            repo = json.dumps({**self._repos[name], "prCount": len(places)})
            sys.stdout.write(f'{", " * bool(n)}{repo[:-1]}, "prs": ')
            write_list(self._lines(places))
            sys.stdout.write("}")
        print(f"], {json.dumps(self._rest)[1:]}", flush=True)


class _Done:
    """The items finished in the last day. After the first look, only new events are read."""

    def __init__(self, daemon: Connection, params: Json) -> None:
        self._daemon = daemon
        self._filter = {"type": "queue_done", "agoSeconds": _DAY}
        self._filter |= {key: params[key] for key in params.keys() & {"repoFullName"}}
        self._times: dict[str, str] = {}

    def _note(self, event: Json) -> None:
        item = isinstance(event["payload"], dict) and event["payload"].get("identifier")
        if isinstance(item, str) and not item.startswith("pr:"):
            name = str(subject_name(event["repoFullName"], item))
            self._times.pop(name, None)
            self._times[name] = event["createdAt"]

    def names(self) -> list[str]:
        try:
            for page in self._daemon.pages("events.read", self._filter):
                self._filter["after"] = page["cursor"]
                for event in page["events"]:
                    self._note(event)
        except InvalidParams:
            return []  # A 0.1.0 daemon, until it is restarted.
        self._times = {n: at for n, at in self._times.items() if (seconds_since(at) or 0) < _DAY}
        return list(self._times)


def print_once(call: Call, pages: Iterator[Json]) -> None:
    snapshot, size = Snapshot(pages), terminal_size()
    if call.as_json:
        snapshot.print_json()
    elif size is None:
        call.print(snapshot.for_views())
    else:
        # Two lines are kept for the command that was typed, and for the prompt.
        everything, done = "all" in call.params, _Done(call.daemon, call.params).names()
        room = None if everything else size.lines - 2
        views.print_lines(screen.draw(snapshot.for_views(), done, everything, size.columns, room))


def watch(call: Call, read_pages: Callable[[], Iterator[Json]]) -> None:
    daemon, done, shown = call.daemon, _Done(call.daemon, call.params), None
    end = daemon.call("events.read", {"since": _BEYOND_ANY_SEQ})["cursor"]
    wait = {"after": end, "waitSeconds": _REDRAW_SECONDS}
    while True:
        began = time.monotonic()
        snapshot = until_answered(lambda: Snapshot(read_pages()))
        if not call.as_json and (size := terminal_size()):
            names, everything = until_answered(done.names), "all" in call.params
            lines = screen.draw(
                snapshot.for_views(), names, everything, size.columns, size.lines - 1
            )
            safe = [line if isinstance(line, Drawn) else printable(line) for line in lines]
            print("\x1b[H" + "".join(f"\x1b[K{line}\n" for line in safe), end="\x1b[J", flush=True)
        elif snapshot.digest != shown and call.as_json:
            snapshot.print_json()
        elif snapshot.digest != shown:
            call.print(snapshot.for_views())
            print(flush=True)
        shown = snapshot.digest
        # A large portfolio is read less often, so that looking costs the daemon little.
        time.sleep(max(RETRY_SECONDS, min(2 * (time.monotonic() - began), 5)))
        # Renewals and failed polls write no event, so the wait is short.
        wait["after"] = until_answered(lambda: daemon.call("events.read", wait))["cursor"]
