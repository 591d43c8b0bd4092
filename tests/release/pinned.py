"""Reading what `record.py` kept of the release, and asking the same of any version."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

FOLDER = Path(__file__).parent
_DESCRIBE_NAMES = """
import inspect, json, typing
import minerctl, minerctl.records

def describe(thing):
    if typing.is_typeddict(thing):
        return dict.fromkeys(thing.__annotations__, "key")
    return {
        name: {
            p.name: [p.kind.name, p.kind < p.KEYWORD_ONLY and place, repr(p.default)]
            for place, p in enumerate(inspect.signature(member).parameters.values())
        }
        for name, member in inspect.getmembers(thing, inspect.isfunction)
        if name.startswith("__") or not name.startswith("_")
    }

things = {name: getattr(minerctl, name) for name in minerctl.__all__} | {
    f"records.{name}": thing
    for name, thing in vars(minerctl.records).items() if typing.is_typeddict(thing)
}
print(json.dumps({name: describe(thing) for name, thing in things.items()}))
"""


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def python_names(daemon):
    return json.loads(daemon.run(sys.executable, "-c", _DESCRIBE_NAMES).stdout)


def requests_of(daemon, lines):
    script = FOLDER / "refusing_socket.py"
    return json.loads(daemon.run(sys.executable, script, input=json.dumps(lines)).stdout)


def copy_files(kind, folder, api_url):
    """Copy the released `stores` or `backup`, and give what they hold, moved to this GitHub."""
    shutil.copytree(FOLDER / kind, folder)
    for path in folder.iterdir():
        with closing(sqlite3.connect(path, isolation_level=None)) as file:
            for (table,) in file.execute(
                "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c "
                "WHERE c.name = 'api_base_url'"
            ).fetchall():
                file.execute(f"UPDATE {table} SET api_base_url = ?", (api_url,))
    contents = load("contents")[kind]
    for record in contents["claims"] + contents["entries"]:
        record["apiBaseUrl"] = api_url
    return contents


def differences(released, today, place=""):
    """Where today's value does not hold all of the released one. New keys are welcome."""
    if isinstance(released, dict) and isinstance(today, dict):
        for key, value in released.items():
            yield from differences(value, today.get(key, "(missing)"), f"{place}/{key}")
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for index, pair in enumerate(zip(released, today, strict=True)):
            yield from differences(*pair, f"{place}/{index}")
    elif released != today:
        yield f"{place}: was {released!r}, is {today!r}"
