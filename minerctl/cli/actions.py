"""How each command is carried out.

Most commands call their method once and print the result. Those in `_ACTIONS` do more, and import
what they need when they run, so that the others start quickly.
"""

import sys
from collections.abc import Callable

from minerctl import refs
from minerctl.cli import output, status
from minerctl.cli.call import Call
from minerctl.errors import ChecksFailed, MinerdError
from minerctl.wire import STOP_WAIT, Json, version_note

_PLACE_FLAGS = ("socket", "state-dir", "api-base-url")


def perform(call: Call) -> int:
    """Carry out a command, and return its exit code."""
    default = every_page if call.command.list_key else once
    return _ACTIONS.get(call.command.name, default)(call) or 0


def once(call: Call) -> None:
    call.print(call.send())


def every_page(call: Call) -> None:
    pages, key = call.daemon.pages(call.command.method, call.params), call.command.list_key
    if call.as_json:
        output.print_pages(pages, key)
    else:
        call.print({"pages": (page[key] for page in pages)})


def events(call: Call) -> None:
    if not call.params.pop("follow", False):
        return every_page(call)
    from minerctl.cli.live import follow

    follow(call.daemon, call.params, call.as_json)


def add(call: Call) -> None:
    if "from" in call.params:
        from minerctl.cli.lists import add_from

        result = add_from(call.daemon, dict(call.params))
    else:
        result = call.send()
        if refs.is_pull_url(typed := "".join(call.arguments.words[:1])):
            call.params["pullUrl"] = "{}#{}".format(*refs.parse_ref(typed))
    if sys.stderr.isatty() and not call.as_json:
        result["pauses"] = _pauses(call)
        if "entry" in result and "dryRun" not in call.params:
            from minerctl.cli.live import with_hold

            result["entry"] = with_hold(call.daemon, result["entry"])
    call.print(result)


def _pauses(call: Call) -> list[Json]:
    try:
        return list(call.daemon.call("status", {"rows": False})["pauses"])
    except MinerdError:
        return []  # The pauses are only for a hint, and the items have been added.


def track(call: Call) -> None:
    if "repoFullName" not in call.params:
        return call.print(call.daemon.call("track.list", call.params))
    for name in ("labels", "trust"):
        if isinstance(value := call.params.get(name), str):
            call.params[name] = [value]
    result = call.send()
    if sys.stdout.isatty() and not call.as_json and "dryRun" not in call.params:
        from minerctl.cli.live import after_first_look

        result["track"] = after_first_look(call.daemon, result["track"])
    call.print(result)


def show(call: Call) -> None:
    result, flags = call.send(), call.arguments.flags
    # The line that takes the issue over must reach the same daemon, and the same GitHub.
    places = {f"--{name}": flags[name] for name in _PLACE_FLAGS if name in flags}
    call.params["placeFlags"] = places
    call.print(result)


def stop(call: Call) -> None:
    call.params.setdefault("waitSeconds", STOP_WAIT)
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
    # Only `--dry-run` can be left in the parameters. The raw result shows it, so they are cleared
    # to keep the view from adding its own line about a dry run.
    sent, call.params = {**params, **call.params}, {}
    call.print(call.daemon.call(method, sent))


def completion(call: Call) -> None:
    from minerctl.cli.completion import script

    call.print({"text": script(call.params["shell"])})


def run(call: Call) -> int:
    from minerctl.cli.run import run

    return run(call)


_ACTIONS: dict[str, Callable[[Call], int | None]] = {
    "call": any_method,
    "completion": completion,
    "doctor": doctor,
    "ledger list": events,
    "logs": logs,
    "poll": poll,
    "queue add": add,
    "run": run,
    "show": show,
    "status": status.show,
    "stop": stop,
    "track": track,
}
