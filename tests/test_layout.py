"""The rules of docs/architecture.md, held against the source."""

import ast
import re
import sys
import warnings

import pytest

from minerd.app import App
from minerd.rpc.handlers import METHODS
from tests.support.daemon import SOURCE

LAYERS = [
    ("__main__", "cli", "commands", "daemon", "app"),
    ("fleet", "mcp"),
    ("rpc",),
    ("admin",),
    ("brief",),
    ("overview",),
    ("tracking",),
    ("pulls",),
    ("leasing",),
    ("ledger",),
    ("github",),
    ("stores",),
    ("sqlite",),
    ("tasks", "host", "settings", "usage", "__init__"),
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """Each file's path, as its parts, with each name that it imports."""
    return [
        (path.relative_to(SOURCE).with_suffix("").parts, name.split("."))
        for package in ("minerd", "minerctl")
        for path in (SOURCE / package).rglob("*.py")
        for name in imports_of(path)
    ]


def test_imports_point_down(imports):
    ours = [(file, name) for file, name in imports if file[0] == name[0] == "minerd"]
    assert [(f, n) for f, n in ours if DEPTH[f[1]] > DEPTH.get(n[1], len(LAYERS))] == []


def test_clients_of_the_socket_open_no_store(imports):
    clients = [n for f, n in imports if f[:2] in (("minerd", "fleet"), ("minerd", "mcp"))]
    assert [n for n in clients if n[0] == "minerd" and n[1] in ("stores", "sqlite", "app")] == []


def test_minerctl_needs_only_the_standard_library(imports):
    used = {name[0] for file, name in imports if file[0] == "minerctl"}
    assert used - sys.stdlib_module_names == {"minerctl"}


def test_jsonrpcserver_is_used_through_its_public_names(imports):
    with warnings.catch_warnings(action="ignore"):
        import jsonrpcserver

    used = {".".join(name[1:]) for _, name in imports if name[0] == "jsonrpcserver"}
    assert used and used <= set(jsonrpcserver.__all__)


def test_sql_stays_with_the_stores_and_no_handler_is_given_everything():
    runs_sql = re.compile(r"\.(execute|executemany|executescript)\(|\btx\.value\(")
    folders = {
        path.relative_to(SOURCE).parts[1]
        for path in (SOURCE / "minerd").rglob("*.py")
        if runs_sql.search(path.read_text())
    }
    assert folders == {"stores", "sqlite"}
    assert [name for name, method in METHODS.items() if App in method.services.values()] == []
