"""What must be added together is all there: a command's parts, and the client's records."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path
from typing import get_type_hints, is_typeddict

import msgspec
import pytest

import minerctl
from minerctl import errors, records
from minerctl.cli import views
from minerctl.cli.commands import COMMANDS
from minerctl.cli.flags import FLAGS, GLOBAL_FLAGS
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


def test_every_command_has_a_view_and_a_line_in_the_docs_that_names_its_flags():
    rows = [row for row in (DOCS / "commands.md").read_text().splitlines() if row.startswith("| ")]
    for name, command in COMMANDS.items():
        assert callable(views.load(command.view)), name
        own = " ".join(row for row in rows if re.search(rf"`minerctl {name}( [^a-z]|`)", row))
        assert own, name
        named = {*re.findall(r"--([\w-]+)", own), "dry-run", "api-base-url"}
        assert set(command.flags) <= named, name


def test_every_flag_is_taken_by_a_command_and_known_to_its_method():
    assert set(FLAGS) == {*GLOBAL_FLAGS, *(f for each in COMMANDS.values() for f in each.flags)}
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


def imports():
    """For each module, what it imports when it runs, inside functions too."""
    found = {}
    for file in PACKAGE.rglob("*.py"):
        name = ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
        tree = ast.parse(file.read_text())
        tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
        found[name.removesuffix(".__init__")] = {
            module_of(getattr(node, "module", None), alias.name)
            for node in ast.walk(tree)
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        }
    return found


def module_of(parent, name):
    if parent and parent.startswith("minerctl") and hasattr(import_module(parent), "__path__"):
        place = PACKAGE.parent.joinpath(*parent.split("."), name)
        if place.is_dir() or place.with_suffix(".py").exists():
            return f"{parent}.{name}"
    return parent or name


def test_imports_stay_in_the_standard_library_and_point_one_way():
    graph = imports()
    allowed = {"minerctl", *sys.stdlib_module_names} - {"sqlite3"}
    for module, imported in graph.items():
        assert {name.split(".")[0] for name in imported} <= allowed, module
        if module.count(".") < 2 and module not in ("minerctl.cli", "minerctl.__main__"):
            assert not any(name.startswith("minerctl.cli") for name in imported), module
    among_views = {m: imported for m, imported in graph.items() if ".views" in m}
    TopologicalSorter(among_views).prepare()
