"""Reading what `record.py` kept of each release, and asking the same of any version."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from operator import itemgetter
from pathlib import Path

from minerd.host import processes
from tests.support.daemon import CLAIMS, QUEUE, REPO

FOLDER = Path(__file__).parent
RELEASES = ("0.1.0", "0.2.0", "0.3.0")
WITH_TRACKING = RELEASES[1:]
WITH_LAUNCHES = RELEASES[2:]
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


def load(name, release=RELEASES[0]):
    return json.loads((FOLDER / release / f"{name}.json").read_text())


def minerd_flags(daemon, command):
    return sorted(set(re.findall(r"--\w[\w-]+", daemon.run("minerd", command, "--help").stdout)))


def mcp_tools(daemon):
    """The type of each parameter of each tool that `minerd mcp` offers."""
    server = daemon.spawn("minerd", "mcp", stdin=subprocess.PIPE)

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    client = {"name": "test", "version": "1"}
    greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    send(id=1, method="initialize", params=greeting)
    server.stdout.readline()
    send(method="notifications/initialized")
    send(id=2, method="tools/list")
    tools = json.loads(server.stdout.readline())["result"]["tools"]
    server.stdin.close()
    return {
        tool["name"]: {
            name: schema.get("type")
            for name, schema in tool["inputSchema"].get("properties", {}).items()
        }
        for tool in tools
    }


def python_names(daemon):
    return json.loads(daemon.run(sys.executable, "-c", _DESCRIBE_NAMES).stdout)


def requests_of(daemon, lines):
    script = FOLDER / "refusing_socket.py"
    return json.loads(daemon.run(sys.executable, script, input=json.dumps(lines)).stdout)


def contents_of(daemon, with_tracking):
    """What a daemon says that its stores hold, less what changes whenever it asks GitHub."""
    status = daemon.call("status")
    contents = {
        "claims": daemon.claims(),
        "entries": daemon.entries(),
        "events": daemon.events(),
        "rows": [row | {"lastError": None, "lastErrorAt": None} for row in status["rows"]],
        "state": daemon.call("state.get", repoFullName=REPO)["state"],
    }
    if with_tracking:
        tracks = daemon.call("track.list")["tracks"]
        not_stored = dict.fromkeys(("lastLookedAt", "lastError", "unknown"))
        contents["tracks"] = [track | not_stored for track in tracks]
        contents |= {"needsYou": status["needsYou"], "pauses": status["pauses"]}
    return contents


def copy_files(kind, folder, api_url, release=RELEASES[0]):
    """Copy a release's `stores` or `backup`, moved to this GitHub. Returns what they hold."""
    contents = load("contents", release)[kind]
    recorded_url = contents["claims"][0]["apiBaseUrl"]
    # An UPDATE would set off the release's triggers, so the bytes are replaced instead.
    assert len(api_url) == len(recorded_url)
    folder.mkdir(mode=0o700)
    for file in (FOLDER / release / kind).iterdir():
        moved = file.read_bytes().replace(recorded_url.encode(), api_url.encode())
        (folder / file.name).write_bytes(moved)
    return json.loads(json.dumps(contents).replace(recorded_url, api_url))


def revive_holders(folder):
    """Bind a release's leases to this process. The files must not have been migrated yet."""
    identity = processes.identify(os.getpid())
    for store in CLAIMS, QUEUE:
        with closing(sqlite3.connect(folder / f"{store}.sqlite3", isolation_level=None)) as file:
            file.execute(
                "UPDATE minerd_leases SET processes = iif(processes LIKE '% %', ?, ?) "
                "WHERE processes IS NOT NULL",
                (f"{identity} {identity}", identity),
            )


def at_time_of_writing(release, github):
    """Set GitHub's clock back to the recording. Returns what does the same for `Daemon.start`."""
    offset = load("contents", release)["writtenAt"] - time.time()
    github.now = lambda: time.time() + offset
    return {"script": FOLDER / "launcher.py", "CLOCK_OFFSET": offset}


def assert_whole(daemon, contents):
    today = contents_of(daemon, with_tracking="tracks" in contents)
    del today["events"][len(contents["events"]) :]
    for side in contents, today:  # Releases listed follow-ups and needs in another order.
        for name in side.keys() & {"entries", "needsYou"}:
            side[name].sort(key=itemgetter("repoFullName", "identifier"))
    lost = list(differences(contents, today))
    assert not lost, lost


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
