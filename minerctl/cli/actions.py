"""How a command is carried out. Most make one call and print it; the rest load more on demand."""

from __future__ import annotations

import sys

from minerctl import refs
from minerctl.cli import output
from minerctl.errors import ChecksFailed, InvalidParams
from minerctl.wire import version_note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from minerctl.cli.args import Arguments
    from minerctl.cli.commands import Command
    from minerctl.wire import Connection, Json

_ROWS_A_PAGE = 1000


class Call:
    """A command as it was typed, and the way to the daemon."""

    def __init__(
        self, command: Command, arguments: Arguments, params: Json, daemon: Connection
    ) -> None:
        self.command = command
        self.arguments = arguments
        self.params = params
        self.daemon = daemon
        self.as_json = "json" in arguments.flags

    def send(self) -> Json:
        return self.daemon.call(self.command.method, self.params)

    def print(self, result: Json) -> None:
        if self.as_json:
            print(output.json_line(result))
        else:
            from minerctl.cli.views import show

            show(self.command.name, result, self.params)


def once(call: Call) -> None:
    call.print(call.send())


def every_page(call: Call) -> None:
    pages, key = call.daemon.pages(call.command.method, call.params), call.command.listing
    if call.as_json:
        output.print_pages(pages, key)
    else:
        call.print({"pages": (page[key] for page in pages)})


def events(call: Call) -> None:
    if not call.params.pop("follow", False):
        return every_page(call)
    from minerctl.cli.live import follow

    follow(call.daemon, call.params, call.as_json)


def _status_pages(call: Call) -> Iterator[Json]:
    sent = {key: value for key, value in call.params.items() if key not in ("all", "watch")}
    pages = call.daemon.pages("status", {**sent, "limit": _ROWS_A_PAGE})
    try:
        yield next(pages)
    except InvalidParams:  # A 0.1.0 daemon has no pages.
        yield call.daemon.call("status", sent)
    yield from pages


def status(call: Call) -> None:
    if "watch" in call.params:
        from minerctl.cli.status import watch

        return watch(call, lambda: _status_pages(call))
    pages = _status_pages(call)
    first = next(pages)
    if call.as_json and not first.get("more"):
        return call.print({k: v for k, v in first.items() if k not in ("cursor", "more")})
    from itertools import chain

    from minerctl.cli.status import print_once

    print_once(call, chain([first], pages))


def add(call: Call) -> None:
    if "from" in call.params:
        from minerctl.cli.lists import add_from

        return call.print(add_from(call.daemon, dict(call.params)))
    result = call.send()
    if refs.is_pull_url(typed := "".join(call.arguments.words[:1])):
        call.params["pullUrl"] = "{}#{}".format(*refs.parse_ref(typed))
    call.print(result)


def track(call: Call) -> None:
    if "repoFullName" not in call.params:
        return call.print(call.daemon.call("track.list", call.params))
    if isinstance(label := call.params.get("labels"), str):
        call.params["labels"] = [label]
    once(call)


def logs(call: Call) -> None:
    from minerctl.cli.live import print_log

    print_log(call)


def poll(call: Call) -> None:
    if not (call.params.get("waitSeconds") and sys.stderr.isatty()):
        return once(call)
    from minerctl.cli.live import poll_with_progress

    call.print(poll_with_progress(call.daemon, call.params))


def doctor(call: Call) -> None:
    def with_versions(result: Json) -> Json:
        note = version_note(call.daemon.version())
        ours = [{"name": "version", "ok": True, "detail": note, "warning": True}] if note else []
        return {**result, "checks": result["checks"] + ours}

    try:
        result = call.send()
    except ChecksFailed as error:
        if not call.as_json:
            call.print(with_versions(error.data))
        raise
    call.print(with_versions(result))


def any_method(call: Call) -> None:
    method, params = call.params.pop("method"), call.params.pop("params")
    # What remains is `--dry-run`. The result tells of it, so no line about it is added.
    sent, call.params = {**params, **call.params}, {}
    call.print(call.daemon.call(method, sent))


def completion(call: Call) -> None:
    from minerctl.cli.completion import script

    call.print({"text": script(call.params["shell"])})


def run(call: Call) -> int:
    from minerctl.cli.run import run

    return run(call.daemon, call.arguments, call.params)
