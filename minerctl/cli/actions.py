"""How a command is carried out. Most make one call and print it; the rest load more on demand."""

from __future__ import annotations

import sys

from minerctl.cli import output
from minerctl.errors import ChecksFailed
from minerctl.wire import version_note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.cli.args import Arguments
    from minerctl.cli.commands import Command
    from minerctl.wire import Connection, Json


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


def status(call: Call) -> None:
    if call.params.pop("watch", False):
        from minerctl.cli.live import watch_status

        return watch_status(call.daemon, call.params, call.as_json)
    call.print(call.daemon.call("status", {k: v for k, v in call.params.items() if k != "all"}))


def add(call: Call) -> None:
    if "from" in call.params:
        from minerctl.cli.reflist import add_from

        return call.print(add_from(call.daemon, dict(call.params)))
    once(call)


def poll(call: Call) -> None:
    if not (call.params.get("waitSeconds") and sys.stderr.isatty()):
        return once(call)
    from minerctl.cli.live import poll_with_progress

    call.print(poll_with_progress(call.daemon, call.params))


def doctor(call: Call) -> None:
    note = version_note(call.daemon.version())
    ours = [{"name": "version", "ok": True, "detail": note, "warning": True}] if note else []
    try:
        result = call.send()
    except ChecksFailed as error:
        findings: Json = error.data
        if not call.as_json:
            call.print({"checks": findings["checks"] + ours})
        raise
    call.print({**result, "checks": result["checks"] + ours})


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
