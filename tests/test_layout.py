"""The rules of docs/architecture.md, held against the source."""

import ast
import re
import sys
import tomllib
import warnings
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from minerd.app import App
from minerd.rpc.handlers import METHODS
from tests.support.daemon import CHECKOUT, SOURCE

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
    ("tasks", "host", "settings", "usage", "endings", "__init__"),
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


def test_minerctl_needs_only_the_standard_library_except_to_decode_a_list(imports):
    allowed = {"minerctl", *sys.stdlib_module_names} - {"sqlite3"}
    others = {
        (file, name[0])
        for file, name in imports
        if file[0] == "minerctl" and name[0] not in allowed
    }
    assert others == {(("minerctl", "cli", "lists", "text"), "charset_normalizer")}


def test_the_library_does_not_import_the_command_line(imports):
    users = {
        file[1]
        for file, name in imports
        if file[0] == "minerctl" and name[:2] == ["minerctl", "cli"]
    }
    assert users == {"cli", "__main__"}


def test_no_module_imports_itself_through_others(imports):
    """Imports inside functions and imports for type checking count too."""

    def module_of(parts):
        return tuple(part for part in parts if part != "__init__")

    graph = {module_of(file): set() for file, _ in imports}
    for file, name in imports:
        prefixes = (tuple(name[:length]) for length in range(len(name), 0, -1))
        if imported := next((prefix for prefix in prefixes if is_module(prefix)), None):
            graph[module_of(file)].add(imported)
    # The package offers `Client` under its own name, and loads it on first use.
    graph["minerctl",].remove(("minerctl", "client"))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(".".join(module) for module in error.args[1]))


def is_module(parts):
    path = SOURCE.joinpath(*parts)
    return parts[0] in ("minerd", "minerctl") and (
        path.is_dir() or path.with_suffix(".py").exists()
    )


def test_jsonrpcserver_is_used_through_its_public_names(imports):
    with warnings.catch_warnings(action="ignore"):
        import jsonrpcserver

    used = {".".join(name[1:]) for _, name in imports if name[0] == "jsonrpcserver"}
    assert used and used <= set(jsonrpcserver.__all__)


def test_only_the_tested_versions_of_two_libraries_are_admitted():
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    admitted = {wanted.name: wanted.specifier for wanted in map(Requirement, declared)}
    major, minor = Version(version("aiosqlite")).release[:2]
    assert f"{major}.{minor + 1}" not in admitted["aiosqlite"]
    assert "0.20" not in admitted["msgspec"]


def test_sql_stays_with_the_stores_and_no_handler_is_given_everything():
    runs_sql = re.compile(r"\.(execute|executemany|executescript)\(|\btx\.value\(")
    folders = {
        path.relative_to(SOURCE).parts[1]
        for path in (SOURCE / "minerd").rglob("*.py")
        if runs_sql.search(path.read_text())
    }
    assert folders == {"stores", "sqlite"}
    assert [name for name, method in METHODS.items() if App in method.services.values()] == []
