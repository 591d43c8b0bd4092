"""Calls that share a commit end as they would have one by one."""

import asyncio
import json
import random
from collections import defaultdict

import pytest

from tests.support.daemon import REPO, request
from tests.support.embedded import embedded
from tests.support.model import key_of

PLACES = [
    *({"repoFullName": name} for name in (REPO, REPO.upper(), f"{REPO}.git", "Acme/Other")),
    {"repoFullName": REPO, "apiBaseUrl": "https://ghe.example/api/v3"},
]
ROUND = [
    *("claim", "queue.add", "queue.next", "queue.done", "queue.next", "queue.release"),
    *("queue.next", "claim", "claim.release"),
]
VARYING = {"id", "token", "itemToken", "claimedAt", "enqueuedAt", "expiresAt", "since"}
VARYING |= {"reason", "detail"}  # A take that meets a claim looks again, after the others.


def burst(chance, method, numbers):
    for _ in range(12):
        owner, number = {"owner": chance.choice("aab")}, chance.choice(numbers)
        issue = chance.choice(PLACES) | {"issueNumber": number}
        item = chance.choice(PLACES) | {"identifier": f"issue:{number}"}
        params = {"queue.add": item, "queue.next": owner}.get(method)
        yield request(method, **params or owner | (issue if "claim" in method else item))


def lasting(value):
    """Without what depends on the time, or on the order in which rows were written."""
    if isinstance(value, dict):
        return {key: lasting(inner) for key, inner in value.items() if key not in VARYING}
    return list(map(lasting, value)) if isinstance(value, list) else value


async def replies(daemon, lines, at_once):
    calls = map(daemon.answer, lines)
    answers = await asyncio.gather(*calls) if at_once else [await call for call in calls]
    return [json.loads(answer) for answer in answers]


async def play(folder, at_once, **settings):
    chance, told, histories = random.Random(1), [], defaultdict(list)
    async with embedded(folder, **settings) as daemon:
        for start in range(1, 9, 2):
            for method in chance.choice([ROUND, ROUND[1:]]):
                lines = list(burst(chance, method, range(start, start + 4)))
                answers = await replies(daemon, lines, at_once)
                told += [lasting(each.get("result") or each["error"]["data"]) for each in answers]
                claimed = [each.get("result", {}) for each in answers if method == "claim"]
                if claimed:
                    active = (await daemon.call("claim.list", status="active"))["claims"]
                    assert all(each["claim"] in active for each in claimed if each)
        claims = (await daemon.call("claim.list"))["claims"]
        entries = (await daemon.call("queue.list"))["entries"]
        for event in (await daemon.call("events.read", limit=9999))["events"]:
            payload = event["payload"]
            subject = event["type"][:5], payload["apiBaseUrl"], key_of(event | payload)
            histories[subject].append((event["type"], payload))
    tokens = [claim["token"] for claim in claims if claim["token"]]
    assert len(set(tokens)) == len(tokens) > 0
    return told, sorted(lasting(claims), key=str), lasting(entries), histories


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("settings", [{}, {"max_claims_per_repo": 5}], ids=["no cap", "a cap"])
async def test_a_burst_of_calls_ends_as_they_would_one_by_one(root, settings):
    together, alone = [await play(root / str(each), each, **settings) for each in (True, False)]
    for ours, theirs in zip(together, alone, strict=True):
        assert ours == theirs
