"""Each command's result, as text.

A view is a function from a result and the call's parameters to lines. A command names its view as
`module.function`, so that only the module which is needed is loaded.
"""

from __future__ import annotations

import sys

from minerctl.cli.commands import COMMANDS
from minerctl.cli.views.table import Drawn, Hint, Piece
from minerctl.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from minerctl.wire import Json


def load(name: str) -> Callable[[Json, Json], Iterable[str]]:
    module, _, function = name.partition(".")
    return getattr(__import__(f"{__name__}.{module}", fromlist=[function]), function)  # type: ignore[no-any-return]


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        if isinstance(line, Piece):
            print(line, end="", flush=True)
        elif not isinstance(line, Hint):
            sys.stdout.write(f"{line if isinstance(line, Drawn) else printable(line)}\n")
        elif sys.stderr.isatty():
            sys.stdout.flush()
            print(f"({printable(line)})", file=sys.stderr)
    sys.stdout.flush()


def show(command: str, result: Json, params: Json) -> None:
    print_lines(load(COMMANDS[command].view)(result, params))
    if "dryRun" in params:
        print("(dry run: nothing was changed)")


def show_findings(result: Json) -> None:
    show("doctor", result, {})
