"""Each command has a view, its help, and flags and records that the daemon knows."""

import re
from pathlib import Path
from typing import get_type_hints, is_typeddict

import msgspec
import pytest

import minerctl
from minerctl import errors, records
from minerctl.cli import views
from minerctl.cli.args import Arguments
from minerctl.cli.commands import COMMANDS
from minerctl.cli.flags import FLAGS, GLOBAL_FLAGS
from minerctl.cli.helptext import help_text
from minerd.rpc.handlers import METHODS

PACKAGE = Path(minerctl.__file__).parent
DOCS = Path(__file__).parents[2] / "docs"
CLIENT_SIDE = {
    "status": {"all", "watch"},
    "logs": {"attempt", "follow"},
    "run": {"next", "max-time", "note"},
    "queue add": {"from"},
    "ledger list": {"follow"},
}
"""Flags that are not passed on to the command's method."""


def test_every_command_has_a_view_and_help_that_describes_its_flags():
    overview = help_text(Arguments(["--help"]))
    for name, command in COMMANDS.items():
        assert name in views.VIEWS or name in ("logs", "run"), (
            name
        )  # Those two print for themselves.
        assert re.search(rf"^  {name}  +\S", overview, re.M), name
        own = help_text(Arguments([*name.split(), "--help"]))
        assert set(command.flags) <= set(re.findall(r"^  --([\w-]+).*  \S", own, re.M)), name


def test_every_flag_is_taken_by_a_command_and_known_to_its_method():
    assert set(FLAGS) == {
        *GLOBAL_FLAGS,
        *(flag for command in COMMANDS.values() for flag in command.flags),
    }
    for command in COMMANDS.values():
        if method := command.method and METHODS[command.method]:
            flags = set(command.flags) - CLIENT_SIDE.get(command.name, set())
            sent = {FLAGS[flag].param for flag in flags}
            assert sent <= set(method.params.__struct_encode_fields__), command.name
            assert ("dry-run" in command.flags) == method.writes, command.name


def daemon_records():
    _, shapes = msgspec.json.schema_components([method.result for method in METHODS.values()])
    return shapes


@pytest.mark.parametrize("name", [n for n, kind in vars(records).items() if is_typeddict(kind)])
def test_a_record_of_the_client_has_the_keys_of_the_daemons(name):
    theirs = daemon_records()[{"Track": "TrackView"}.get(name, name)]
    assert set(get_type_hints(getattr(records, name))) == set(theirs["properties"])


def test_the_kinds_that_have_a_type_are_kinds_of_the_protocol():
    assert set(errors._TYPES) <= set(re.findall(r"`(\w+)`", (DOCS / "protocol.md").read_text()))
