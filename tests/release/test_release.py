"""What was written against the release, or by it, goes on working."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

from minerd.host import processes
from tests.release import pinned
from tests.release.conversation import converse
from tests.release.pinned import differences
from tests.support.daemon import CLAIMS, QUEUE, REPO, refused
from tests.support.github import check
from tests.support.waiting import until

INTERFACE = pinned.load("interface")
LATE_NOTES = {"claim_acquired", "queue_added", "run_state_changed"}


def start_at_the_time_of_writing(daemon, github):
    """GitHub is down meanwhile, so the stored verdict stays."""
    github.rules[""] = (503, {}, {})
    (daemon.root / "clock").symlink_to(str(pinned.load("contents")["writtenAt"] - time.time()))
    return daemon.start(fault="movable_clock")


def revive_holders(folder):
    """Make this test the process that the released leases are bound to."""
    me = processes.identify(os.getpid())
    for store in CLAIMS, QUEUE:
        with closing(sqlite3.connect(folder / f"{store}.sqlite3", isolation_level=None)) as file:
            file.execute(
                "UPDATE minerd_leases SET processes = iif(processes LIKE '% %', ?, ?) "
                "WHERE processes IS NOT NULL",
                (f"{me} {me}", me),
            )


def assert_whole(daemon, contents):
    rows = [row | {"lastError": None, "lastErrorAt": None} for row in daemon.call("status")["rows"]]
    today = {
        "claims": daemon.claims(),
        "entries": daemon.entries(),
        "events": daemon.events()[: len(contents["events"])],
        "rows": rows,
        "state": daemon.call("state.get", repoFullName=REPO)["state"],
    }
    assert not list(differences(contents, today))
    assert daemon.call("doctor")["checks"]


def test_released_stores_open_whole_and_their_leases_go_on(unstarted, github):
    contents = pinned.copy_files("stores", unstarted.state, github.url)
    revive_holders(unstarted.state)
    daemon = start_at_the_time_of_writing(unstarted, github)
    assert_whole(daemon, contents)
    later = daemon.events(after=contents["events"][-1]["id"])
    assert sorted(event["type"] for event in later) == sorted(LATE_NOTES)

    tokens = {entry["identifier"]: entry["token"] for entry in contents["entries"]}
    with refused("claim_held"):
        daemon.on("claim", 10, owner="another")
    daemon.on("queue.renew", 11, token=tokens["issue:11"])
    daemon.on("queue.done", 12, token=tokens["issue:12"])
    taken = daemon.call("queue.claimBatch", globalWip=99, perRepoWip=99, owner="new")["claimed"]
    assert {entry["identifier"] for entry in taken} == {"chore", "issue:31"}
    assert min(entry["token"] for entry in taken) > max(filter(None, tokens.values()))

    github.rules.clear()
    github.add(7, checks=[check("tests")]).merge()
    daemon.on("poll", 7)
    until(lambda: "issue:10" in [entry["identifier"] for entry in daemon.entries(status="done")])


def test_released_leases_of_processes_that_have_gone_end(unstarted, github):
    pinned.copy_files("stores", unstarted.state, github.url)
    daemon = start_at_the_time_of_writing(unstarted, github)
    assert [entry["owner"] for entry in daemon.entries(status="in_progress")] == [
        "claimless",
        "owned",
    ]
    until(lambda: {c["issueNumber"] for c in daemon.claims(status="active")} == {1, 3, 10, 30})


def test_a_released_backup_is_restored_whole(unstarted, github):
    contents = pinned.copy_files("backup", unstarted.root / "backup", github.url)
    revive_holders(unstarted.root / "backup")
    unstarted.ok("restore", "backup", program="minerd")
    for record in contents["claims"] + contents["entries"]:
        del record["token"]  # A restore gives out new ones.
    assert_whole(start_at_the_time_of_writing(unstarted, github), contents)
    assert len(unstarted.events()) == len(contents["events"])


def _choices(schema, document):
    """A schema as the list of the plain ones that it allows."""
    if "$ref" in schema:
        return _choices(document["components"]["schemas"][schema["$ref"].split("/")[-1]], document)
    if "anyOf" in schema:
        return [plain for one in schema["anyOf"] for plain in _choices(one, document)]
    return [{"type": "string", **schema} if "enum" in schema else schema]


def _breaks(old, new, documents, place, sent):
    """What a released program may have `sent`, or relied on reading, that is no longer so."""
    olds, news = _choices(old, documents[0]), _choices(new, documents[1])
    if not sent and {} not in olds:
        for kind in {one.get("type") for one in news} - {one.get("type") for one in olds}:
            yield f"{place} may now be {kind}"
    for was in olds:
        now = next((one for one in news if one.get("type") == was.get("type")), None)
        if now is None:
            if sent or was.get("type") != "null":
                yield f"{place} is no longer {was.get('type')}"
            continue
        for key, schema in was.get("properties", {}).items():
            if key in now.get("properties", {}):
                inner = now["properties"][key]
                yield from _breaks(schema, inner, documents, f"{place}.{key}", sent)
            else:
                yield f"{place}.{key} has gone"
        if "items" in was:
            yield from _breaks(was["items"], now.get("items", {}), documents, f"{place}[]", sent)
        if sent:
            yield from (f"{place} has a narrower {key}" for key in _narrowed(was, now))


def _narrowed(was, now):
    tests = {
        "enum": lambda old, new: set(old) <= set(new),
        "required": lambda old, new: set(old) >= set(new),
        **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength"), lambda old, new: old >= new),
        **dict.fromkeys(("maximum", "maxLength", "maxItems"), lambda old, new: old <= new),
        "default": lambda old, new: old == new,
    }
    return [k for k, kept in tests.items() if k in now and not (k in was and kept(was[k], now[k]))]


def _as_object(method):
    return {
        "type": "object",
        "properties": {param["name"]: param["schema"] for param in method["params"]},
        "required": [param["name"] for param in method["params"] if param["required"]],
    }


def protocol_breaks(*documents):
    methods = {method["name"]: method for method in documents[1]["methods"]}
    for old in documents[0]["methods"]:
        name, new = old["name"], methods[old["name"]]
        yield from _breaks(_as_object(old), _as_object(new), documents, name, sent=True)
        results = old["result"]["schema"], new["result"]["schema"]
        yield from _breaks(*results, documents, f"{name} result", sent=False)


def test_every_released_method_parameter_key_and_metric_is_there(daemon):
    assert not list(protocol_breaks(pinned.load("openrpc"), daemon.call("rpc.discover")))
    text = daemon.call("metrics")["text"]
    assert not [metric for metric in INTERFACE["metrics"] if f"# TYPE {metric}\n" not in text]


def test_a_break_of_the_protocol_would_be_seen():
    broken = pinned.load("openrpc")
    del broken["components"]["schemas"]["Entry"]["properties"]["parked"]
    claim = next(method for method in broken["methods"] if method["name"] == "claim")
    claim["params"] = [p | {"required": True} for p in claim["params"] if p["name"] != "note"]
    assert set(protocol_breaks(pinned.load("openrpc"), broken)) >= {
        "claim.note has gone",
        "claim has a narrower required",
        "queue.list result.entries[].parked has gone",
    }


@pytest.mark.parametrize("form", ["text", "json"])
def test_commands_print_to_a_pipe_and_exit_as_released(daemon, github, form):
    assert not list(differences(INTERFACE[form], converse(daemon, github, form == "json")))


def test_every_released_command_and_flag_makes_the_same_request(unstarted):
    released = INTERFACE["requests"]
    assert not list(differences(released, pinned.requests_of(unstarted, list(released))))


def test_every_released_flag_of_the_daemon_gives_its_setting(unstarted):
    values = {"url": "https://github.example/api/v3", "interval": "7s", "grace": "7s"}
    given = {flag: values.get(flag.split("-")[-1], "7") for flag in INTERFACE["minerdFlags"]}
    places = ("--state-dir", unstarted.state, "--socket", unstarted.socket)
    flags = [word for pair in given.items() for word in pair]
    service = unstarted.ok("install-service", *places, *flags, program="minerd")["files"][0]
    with open(service) as file:
        lines = file.read().splitlines()
    for flag, variable in INTERFACE["minerdFlags"].items():
        assert f"Environment={variable}={given[flag]}" in lines


def test_every_released_python_name_keeps_its_signature(unstarted):
    assert not list(differences(INTERFACE["python"], pinned.python_names(unstarted)))
