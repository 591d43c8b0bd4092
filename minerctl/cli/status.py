"""`status` and `status --watch`: read the status, and print it as JSON, a screen or piped text."""

import json
import sys
import time

from minerctl.cli.call import Call
from minerctl.errors import InvalidParams
from minerctl.wire import Json, join_status

_ROWS_A_PAGE = 1000
_DAY_SECONDS = 86400
_REDRAW_SECONDS = 1
_BEYOND_ANY_SEQ = 2**62
"""Reading from here gives the last event's id. A daemon of version 0.1.0 has no `fromNow`."""


def show(call: Call) -> None:
    if "watch" in call.params:
        _watch(call)
    elif call.as_json or not sys.stdout.isatty():
        _print(call, _read(call))
    else:
        from minerctl.cli.views import status as view

        view.print_screen(_read(call), _RecentlyDone(call).read(), "all" in call.params)


def _read(call: Call) -> Json:
    params = {key: value for key, value in call.params.items() if key not in ("all", "watch")}
    try:
        status = join_status(call.daemon.pages("status", {**params, "limit": _ROWS_A_PAGE}))
    except InvalidParams:  # A daemon of version 0.1.0 does not know `limit`.
        status = call.daemon.call("status", params)
    return {key: value for key, value in status.items() if key not in ("cursor", "more")}


def _print(call: Call, status: Json) -> None:
    if call.as_json:
        # The text can run to many megabytes, so it is written as it is encoded.
        json.dump({"ok": True, **status}, sys.stdout)
        print(flush=True)
    else:
        call.print(status)


class _RecentlyDone:
    """The items that were finished in the last day. Each read fetches only the new events."""

    def __init__(self, call: Call) -> None:
        self._daemon = call.daemon
        self._filter = {"type": "queue_done", "agoSeconds": _DAY_SECONDS}
        self._filter |= {key: call.params[key] for key in call.params.keys() & {"repoFullName"}}
        self._done_at: dict[str, str] = {}

    def read(self) -> list[str]:
        """Return the items' names, oldest first."""
        from minerctl.cli.views.words import seconds_since, subject_name

        try:
            for page in self._daemon.pages("events.read", self._filter):
                self._filter["after"] = page["cursor"]
                for event in page["events"]:
                    item = isinstance(event["payload"], dict) and event["payload"].get("identifier")
                    if isinstance(item, str) and not item.startswith("pr:"):
                        name = str(subject_name(event["repoFullName"], item))
                        self._done_at.pop(name, None)
                        self._done_at[name] = event["createdAt"]
        except InvalidParams:  # A daemon of version 0.1.0 does not know `agoSeconds`.
            return []
        self._done_at = {
            name: done_at
            for name, done_at in self._done_at.items()
            if (seconds_since(done_at) or 0) < _DAY_SECONDS
        }
        return list(self._done_at)


def _watch(call: Call) -> None:
    from minerctl.cli.live import RETRY_SECONDS, until_answered
    from minerctl.cli.views import status as view

    daemon, done, printed = call.daemon, _RecentlyDone(call), None
    end = daemon.call("events.read", {"since": _BEYOND_ANY_SEQ})["cursor"]
    wait = {"after": end, "waitSeconds": _REDRAW_SECONDS}
    while True:
        began = time.monotonic()
        status = until_answered(lambda: _read(call))
        if sys.stdout.isatty() and not call.as_json:
            view.redraw_screen(status, until_answered(done.read), "all" in call.params)
        elif status != printed:
            _print(call, status)
            if not call.as_json:
                print(flush=True)
        printed = status
        # A large portfolio is read less often, so that watching it costs the daemon little.
        time.sleep(max(RETRY_SECONDS, min(2 * (time.monotonic() - began), 5)))
        # Renewals and failed polls write no event, so this wait has to be short.
        wait["after"] = until_answered(lambda: daemon.call("events.read", wait))["cursor"]
