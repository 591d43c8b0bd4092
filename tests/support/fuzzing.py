"""What must hold for any input. Hypothesis and atheris both drive these."""

import json
import os
from contextlib import suppress

from minerctl import refs
from minerd.rpc.handlers import METHODS
from minerd.stores.queue import pending_schema

# A backup would write wherever it was told to.
FUZZED = sorted(set(METHODS) - {"backup"})
EXTREMES = [0, -1, 2**31, 2**63 - 1, 2**63, 2**64, 1e308, 1e-9, True, None, [], [""], {}]
EXTREMES += ["", " ", "\0", "\ud800", "/", "x" * 1024]
_PLAUSIBLE = {"repoFullName": "a/b", "issueNumber": 1, "prNumber": 1, "identifier": "issue:1"}
_PLAUSIBLE |= {"type": "x", "owner": "a", "labels": ["agent"]}
_SPECIAL = {
    "state.set": {"state": "idle"},
    "fleet.report": {"name": "fleet", "pid": os.getpid(), "state": "resting"},
    "fleet.wait": {"name": "fleet"},
    "attempt.report": {"token": 2},
}
# Only lanes with work keep a count of what runs, and nobody asks for the first that runs.
_INDEX = (
    "SELECT * FROM minerd_pending ORDER BY pending_id",
    "SELECT * FROM minerd_counts ORDER BY 1, 2, 3",
)


def fields_of(method):
    """All but its wait, which would only wait."""
    return sorted(set(METHODS[method].params.__struct_encode_fields__) - {"waitSeconds"})


def plausible(method):
    """Parameters that get past the method's checks."""
    known = {field: _PLAUSIBLE[field] for field in fields_of(method) if field in _PLAUSIBLE}
    return known | _SPECIAL.get(method, {})


def check_index(queue, cause=None):
    """Given a connection to the queue's file: its index is what a rebuild would derive."""
    queue.execute("BEGIN IMMEDIATE")
    kept = [queue.execute(sql).fetchall() for sql in _INDEX]
    for statement in pending_schema.REBUILD:
        queue.execute(statement)
    rebuilt = [queue.execute(sql).fetchall() for sql in _INDEX]
    queue.execute("ROLLBACK")
    assert kept == rebuilt, cause


def check_parsers(text):
    with suppress(ValueError):
        repo, number = refs.take_ref(text.split())
        assert 1 <= number <= refs.MAX_NUMBER
        assert repo.isascii()
        assert _again(refs.parse_ref, f"{repo}#{number}") == (repo, number)
    with suppress(ValueError):
        assert 0 <= refs.parse_duration(text) <= refs.MAX_SECONDS
    with suppress(ValueError):
        url = refs.parse_api_url(text)
        assert _again(refs.parse_api_url, url) == url


def _again(parse, text):
    try:
        return parse(text)
    except ValueError as error:
        raise AssertionError(f"{text!r} was our own output") from error


def check_reply(line, cause=None):
    """Well formed, and never a fault of the daemon's own."""
    reply = json.loads(line, parse_constant=_not_json)
    for member in reply if isinstance(reply, list) else [reply]:
        assert set(member) in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
        if "error" in member:
            assert member["error"]["data"]["kind"] not in ("internal_error", "store_error"), (
                member,
                cause,
            )


def _not_json(constant):
    raise AssertionError(constant)
