"""Properties that must hold for any reply from GitHub. Both the suite and atheris check them."""

import asyncio
import json
import logging
import random
from contextlib import suppress
from functools import partial
from logging.handlers import BufferingHandler

import msgspec

from minerd.github import judge
from minerd.github.decoding import decode
from minerd.github.errors import Unreachable
from minerd.github.models import Snapshot
from minerd.github.probes import ChangeProbe, Mergeability
from minerd.stores.events.prs import Outcome
from tests.support import simulation
from tests.support.daemon import REPO, request
from tests.support.embedded import Embedded
from tests.support.fuzzing import EXTREMES, check_reply
from tests.support.github import StandIn, check, comment, review, status, thread, workflow
from tests.support.github.words import Words, annotation
from tests.support.issues import Issues
from tests.support.tracked import INTERVAL

ODD = [*EXTREMES, -(2**63), "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z", [None], [{}]]
ODD += ["a/b\n", "..", "\x1b[2J"]


def _busy_pull():
    return {
        "checks": [check("test"), check("lint", "failure"), check("slow", "in_progress")],
        "statuses": [status("deploy")],
        "workflows": [workflow("CI")],
        "reviews": [review("user-2", "CHANGES_REQUESTED"), review("user-3", "APPROVED")],
    }


def seeds():
    """Return seed inputs: a green `Snapshot`, a failing one, and an answer to the sweep's
    queries.
    """
    pull, busy = StandIn("").add(1).body(), _busy_pull()
    rules = {"checks": [{"name": "test", "app_id": 1}], "whole": True, "approvals": 1}
    green = {"pull": pull, "check_runs": busy["checks"][:1], "reviews": busy["reviews"][1:]}
    green |= {"statuses": busy["statuses"], "workflow_runs": busy["workflows"]}
    troubled = green | {"check_runs": busy["checks"], "reviews": busy["reviews"], "rules": rules}
    contexts = {"checkRunCountsByState": [{"state": "SUCCESS", "count": 1}]}
    swept = {"id": "P", "state": "OPEN", "headRefOid": "0", "mergeable": "MERGEABLE"}
    swept |= {"statusCheckRollup": {"contexts": contexts}, "baseRef": {"target": {"oid": "1"}}}
    return [green, troubled, swept | {"reviewThreads": {"nodes": [{"isResolved": False}]}}]


def check_decoding(data):
    """Any bytes are either refused or judged, and only a complete, green head is `ready`."""
    with suppress(Unreachable):
        msgspec.json.encode(decode(data, ChangeProbe).fingerprint())
    with suppress(Unreachable):
        msgspec.json.encode(decode(data, Mergeability).summary())
    with suppress(Unreachable):
        snapshot = decode(data, Snapshot)
        for head_age in (0, 1000):
            _check_judgement(snapshot, judge.judge(snapshot, head_age, 300))


def _check_judgement(snapshot, judgement):
    msgspec.json.encode(judgement)
    pull, states = snapshot.pull, {counted.check.state for counted in judgement.checks}
    assert (judgement.ci_state == "failure") == ("failure" in states)
    assert (judgement.outcome is Outcome.MERGED) == pull.is_merged
    assert not (judgement.can_merge and (pull.draft or pull.mergeable is not True))
    if judgement.outcome is Outcome.READY:
        lists = snapshot.check_runs, snapshot.statuses, snapshot.workflow_runs, snapshot.reviews
        assert None not in lists and "success" in states and "pending" not in states
        assert not (snapshot.short or pull.draft or judgement.missing_checks or judgement.conflict)


def spoil(value, chance):
    """Return a copy of a JSON value in which one place is replaced by an odd value, or removed."""
    places = []

    def visit(parent):
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], dict | list):
                visit(parent[key])

    visit(whole := [json.loads(json.dumps(value))])
    parent, key = chance.choice(places)
    alike = [odd for odd in ODD if type(odd) is type(parent[key])]
    parent[key] = chance.choice(chance.choice([ODD, alike or ODD]))
    if parent is not whole and chance.random() < 0.1:
        del parent[key]
    return whole[0]


class _CorruptingStandIn(StandIn):
    def __init__(self, chance, *args):
        super().__init__(*args)
        self.chance, self.share = chance, chance.choice([0.2, 0.5, 0.9])

    def answer(self, *asked):
        try:
            answer = super().answer(*asked)
        except KeyError:  # The daemon asked about something that only a corrupted reply had named.
            answer = super().answer("/no/such", asked[1])
        if answer.body[:1] not in (b"{", b"[") or self.chance.random() >= self.share:
            return answer
        body = json.loads(answer.body)
        for _ in range(self.chance.randint(1, 3)):
            body = spoil(body, self.chance)
        headers = answer.headers | {"etag": f'"{len(self.seen)}"'}
        return answer._replace(headers=headers, body=json.dumps(body).encode())


async def _live_with_spoilt_replies(sim):
    github = sim.github
    issues, words = github.part(Issues), github.part(Words)
    github.branch().ruleset_checks = ["test"]
    issue = issues.add(1, labels=["agent"], body="Please", assignees=["user-1"])
    issues.add(2, labels=["agent"], blocked_by=[issue])
    words.comments[REPO, 1].append(comment("user-2", "More"))
    subject = {"repoFullName": REPO, "identifier": "issue:1"}
    async with sim.daemon() as app:
        daemon = Embedded(app)

        async def call(method, **params):
            check_reply(await daemon.answer(request(method, **params)))

        async def work_a_while():
            await call("queue.next", owner="agent")
            await call("brief", **subject)
            await call("queue.done", **subject, owner="agent")
            await asyncio.sleep(2 * INTERVAL)
            for method in ("status", "track.list", "queue.list", "events.read", "metrics"):
                await call(method)

        await call("track.add", repoFullName=REPO, labels=["agent"])
        if github.chance.random() < 0.3:  # Enough for the sweep.
            for number in range(200, 211):
                github.add(number, checks=[check("test")], mine=True)
            await call("watch.add", mine=True)
        await work_a_while()
        pull = issues.open_pull(issue, 101, **_busy_pull())
        pull.threads.append(thread(comment("user-2", "Rename this"), comment("user-1", "Why?")))
        words.annotations[pull.checks[1]["id"]].append(annotation("unused"))
        words.logs[pull.checks[1]["id"]] = b"##[error]unused"
        await work_a_while()
        pull.checks.pop()
        await work_a_while()
        await call("poll", repoFullName=REPO, prNumber=101)
        await work_a_while()
        await call("show", **subject)
        github.share = 0
        assert (await sim.poll(101)).ci_state == "failure"


def check_spoilt_replies(seed):
    """Follow an issue from queueing to a brief, while many replies have corrupted fields.

    No call or background task may crash, and a good reply afterwards must correct the verdict.
    """
    logged = BufferingHandler(10**6)
    logging.getLogger().addHandler(logged)
    try:
        simulation.run(_live_with_spoilt_replies, partial(_CorruptingStandIn, random.Random(seed)))
    finally:
        logging.getLogger().removeHandler(logged)
    for record in logged.buffer:
        assert not record.exc_info and record.levelno < logging.ERROR, logged.format(record)
