"""What must hold for any input. Hypothesis and atheris both drive these."""

import json
from contextlib import suppress

from minerctl import refs

PLAUSIBLE = {"repoFullName": "a/b", "issueNumber": 1, "prNumber": 1, "identifier": "issue:1"}
PLAUSIBLE |= {"type": "x", "state": "idle"}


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


def check_reply(line):
    """Well formed, and never a fault of the daemon's own."""
    reply = json.loads(line, parse_constant=_not_json)
    for member in reply if isinstance(reply, list) else [reply]:
        assert set(member) in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
        if "error" in member:
            assert member["error"]["data"]["kind"] not in ("internal_error", "store_error"), member


def _not_json(constant):
    raise AssertionError(constant)
