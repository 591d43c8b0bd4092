"""Seeded histories of arbitrary issues, pull requests, items and rules, for the pure machine."""

import copy
import itertools
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from minerd.stores.claims.claims import Claimant
from minerd.stores.events.facts import Author, Breakage, Facts, Failure, Words, WordsKind
from minerd.stores.events.prs import Outcome, Reason
from minerd.stores.events.watches import Watch
from minerd.stores.queue.followed import (
    ClosingPull,
    IssueDetails,
    IssueSnapshot,
    IssueState,
    ItemChange,
    ItemChangeKind,
    NextMove,
    State,
)
from minerd.stores.queue.needs import Kind
from minerd.stores.queue.tracks import Track
from minerd.tracking.machine import advance
from minerd.tracking.situation import Action, ItemState, Link, Situation

INTERVAL = 30_000
HISTORIES, EVENTS = 100, 60
ABSENT, QUEUED, DELAYED, RUNNING, PARKED, DONE = ItemState
UNFINISHED = (QUEUED, DELAYED, RUNNING, PARKED)
ITEM_EVENTS = (
    # How likely it is, the states in which it can happen, its change, and the state after it.
    (3, (ABSENT,), ItemChangeKind.ADDED, QUEUED),
    (30, (QUEUED, DELAYED), ItemChangeKind.TAKEN, RUNNING),
    (30, (RUNNING,), ItemChangeKind.FINISHED, DONE),
    (4, (RUNNING,), ItemChangeKind.OTHER, DELAYED),
    (2, (QUEUED, RUNNING), ItemChangeKind.OTHER, PARKED),
    (2, (PARKED, DONE), ItemChangeKind.REQUEUED, QUEUED),
    (1, UNFINISHED, ItemChangeKind.WAIVED, DONE),
    (1, (*UNFINISHED, DONE), ItemChangeKind.REMOVED, ABSENT),
)
ITEM_AFTER = {
    **dict.fromkeys((Action.ADD, Action.REQUEUE, Action.STOP), QUEUED),
    **dict.fromkeys((Action.FINISH, Action.FINISH_MERGED, Action.CANCEL), DONE),
    Action.GIVE_UP: PARKED,
}
AUTHORS = (
    Author("me", can_push=True),
    Author("maintainer", can_push=True),
    Author("stranger"),
    Author("reviewer[bot]", is_bot=True),
)
CLAIMANTS = (Claimant("alice", 0, 0), Claimant("alice", 1, 0), Claimant("command", 1, 1))


class History:
    """One issue's surroundings, which change at random and obey the machine's orders."""

    def __init__(self, seed):
        self.random, self.ids = random.Random(seed), itertools.count(1)
        self.now, self.polled_at, self.started_at = 10**12, 0, 0
        self.record = self.decision = self.snapshot = self.details = self.need = None
        self.item, self.item_changes, self.claimant, self.has_command = ABSENT, [], None, False
        self.links, self.comments, self.catching_up = {}, [], None
        self.causes_had = set()
        self.change_rules()

    def sometimes(self, share=0.12):
        return self.random.random() < share

    def rarely(self, values, otherwise=None):
        return self.random.choice(list(values)) if self.sometimes() else otherwise

    def change_rules(self):
        follow_ups = self.random.choice([0, 1, 3, 3])
        trust = ("reviewer[bot]",) * self.sometimes(0.5)
        self.track = Track("acme/w", "", ["agent"], None, 0, follow_ups, trust, self.sometimes(0.3))
        self.catching_up = self.rarely([1, 2])

    def change_item(self):
        weights, possible = zip(
            *((e[0], e[2:]) for e in ITEM_EVENTS if self.item in e[1]), strict=True
        )
        kind, after = self.random.choices(possible, weights)[0]
        if self.item is DONE and self.sometimes(0.7):
            return  # Most pull requests are left to their rounds.
        asked = self.record and not self.item_changes and self.record.round
        if kind is ItemChangeKind.FINISHED and asked:
            self.causes_had |= set(asked.causes)
        self.item_changes.append(ItemChange(kind, self.now, self.now))
        self.item, self.need = after, Kind.PARKED if after is PARKED else None

    def change_claim(self):
        self.claimant, self.has_command = self.rarely(CLAIMANTS), self.sometimes(0.05)

    def restart(self):
        self.started_at = self.now

    def new_words(self, kind):
        author, id = self.random.choice(AUTHORS), str(next(self.ids))
        thread = id if kind is WordsKind.THREAD else None
        is_command, answered = self.sometimes(), self.sometimes(0.3)
        return Words(id, kind, author, self.now, self.now, is_command, thread, answered)

    def change_issue(self):
        closers = [
            ClosingPull(number, True, link.is_open, link.is_merged)
            for number, link in self.links.items()
        ] + [ClosingPull(99, self.sometimes(0.3), True)] * self.sometimes(0.05)
        self.comments = self.comments + [self.new_words(WordsKind.COMMENT)] * self.sometimes(0.3)
        self.snapshot = IssueSnapshot(
            self.rarely(IssueState, IssueState.OPEN),
            reason=self.rarely(["reopened"]),
            updated_at=self.now,
            labels=[] if self.sometimes(0.05) else ["agent"],
            assignees=["other"] * self.sometimes(0.05),
            me=None if self.sometimes() else "me",
            blockers=self.sometimes(0.05),
            open_sub_issues=self.sometimes(0.05),
            closers=None if self.sometimes() else closers,
            body_digest="edited" if self.sometimes(0.05) else "first",
        )
        self.polled_at = self.now
        if self.sometimes(0.8):
            self.details = IssueDetails(self.snapshot.version, self.comments)

    def change_pull(self):
        number, sometimes = self.random.choice([101, 101, 101, 102]), self.sometimes
        known = self.links[number].facts if number in self.links else None
        failure = Failure("test", "failure", None, None, sometimes(), None, self.rarely(Breakage))
        words = [self.new_words(self.random.choice(list(WordsKind)))] * sometimes(0.4)
        facts = Facts(
            head=known.head if known and sometimes(0.6) else f"head {next(self.ids)}",
            branch="fix",
            outcome=self.random.choice([Outcome.READY, Outcome.OPEN, Outcome.NEEDS_WORK]),
            reason=self.rarely(Reason),
            waiting_on=None,
            failures=[failure] * sometimes(0.4),
            change_requests=[],
            threads=[],
            can_merge=self.random.choice([True, False, None]),
            pending_since=self.rarely([self.now]),
            requested=["maintainer"] * sometimes(),
            words=(known.words if known else []) + words,
            began_at=self.now,
            **{flag: sometimes() for flag in ("running", "conflict", "behind", "only_behind")},
            **{flag: sometimes() for flag in ("draft", "in_queue", "computing", "stale_threads")},
        )
        given = {
            "number": number,
            "linked_at": 0,
            "state": self.rarely(["merged", "closed"], "open"),
        }
        watch = Watch(**dict.fromkeys(Watch._fields) | given)
        self.links[number] = Link(watch, None if sometimes(0.05) else facts)

    def poll_again(self):
        self.polled_at = self.now
        for number, (watch, facts) in self.links.items():
            self.links[number] = Link(
                watch, facts and replace(facts, began_at=self.now, steady=True)
            )

    def situation(self):
        return Situation(
            now=self.now,
            started_at=self.started_at,
            interval=INTERVAL,
            track=self.track,
            number=1,
            item=self.item,
            item_changes=self.item_changes,
            need=self.need,
            summary=None,
            has_note=False,
            claimant=self.claimant,
            has_command=self.has_command,
            snapshot=self.snapshot,
            polled_at=self.polled_at,
            details=self.details,
            links=list(self.links.values()),
            linked=set(self.links),
            declined=set(),
            catching_up=self.catching_up,
        )

    def step(self):
        stored, situation = copy.copy(self.record), self.situation()
        decision = advance(self.record, situation)
        assert self.record == stored
        self.decision, self.record = decision, decision.record
        self.item_changes, self.details = [], None
        for order in decision.orders:
            self.item = ITEM_AFTER.get(order.action, self.item)
            if order.action is Action.GIVE_UP:
                self.need = Kind.FOLLOW_UP_FAILED
        if self.item is not PARKED:
            self.need = decision.need and decision.need.kind
        self.check_round(situation)
        assert self.record.move in self.fitting_moves()

    def check_round(self, before):
        asked = self.record.round
        if asked and not asked.by_hand:
            assert self.causes_had.isdisjoint(asked.causes)
        if asked and any(order.action is Action.REQUEUE for order in self.decision.orders):
            link = before.link(asked.pr_number)
            assert asked.causes and before.track.follow_ups
            assert not (before.claimant or before.has_command or self.item is RUNNING)
            assert not (link and link.facts and link.facts.in_queue)

    def fitting_moves(self):
        """Go down the table of next moves in docs/tracking.md."""
        situation, held = self.situation(), self.record.held
        polled = [link.facts for link in situation.open_links if link.facts]
        if self.snapshot and self.snapshot.state is not IssueState.OPEN:
            return {NextMove.NONE}
        if self.record.state in (State.REMOVED, State.WAIVED):
            assert self.item in (ABSENT, DONE)
            return {NextMove.NONE}
        if self.record.move is None:
            assert self.item is ABSENT and not (self.claimant or self.links)
            return {None}
        if self.item is RUNNING or self.has_command or self.claimant == CLAIMANTS[-1]:
            return {NextMove.AGENT}
        if self.claimant:
            return {NextMove.CLAIMANT}
        if self.item in UNFINISHED and held:
            return {NextMove.HOLD}
        if self.item.is_waiting:
            return {NextMove.AGENT}
        if any(facts.running for facts in polled):
            return {NextMove.CI}
        if any(facts.in_queue for facts in polled):
            return {NextMove.MERGE_QUEUE}
        if any(facts.requested for facts in polled):
            return {NextMove.REVIEWER}
        words = [entry for facts in polled for entry in facts.words]
        may_be_owed = any(entry.kind is WordsKind.REQUEST and entry.answered for entry in words)
        return {NextMove.YOU, NextMove.REVIEWER} if may_be_owed else {NextMove.YOU}

    def wait_for_need(self):
        """Nothing more happens, and GitHub is silent. Only the machine's own timer runs a step."""
        deadline = self.now + 130 * INTERVAL
        while self.record.move is NextMove.YOU and not (self.need or self.record.broken_ci):
            due_at = self.decision.effects.repeat_at
            assert due_at and self.now < due_at <= deadline, self.record
            self.now = due_at
            self.step()

    def play(self):
        """Yield the record after each event."""
        happenings = {
            self.change_item: 5,
            self.change_pull: 4,
            self.poll_again: 6,
            self.change_issue: 3,
            self.change_claim: 1,
            self.change_rules: 1,
            self.restart: 1,
        }
        for _ in range(EVENTS):
            count = self.random.choice([1, 1, 1, 3])
            for happen in self.random.choices(list(happenings), happenings.values(), k=count):
                self.now += self.random.randint(1, INTERVAL)
                happen()
            self.step()
            yield self.record
            if self.sometimes(0.5):
                self.wait_for_need()


@pytest.mark.parametrize("first_seed", [0, HISTORIES])
def test_there_is_one_next_move_a_need_for_a_person_and_one_round_for_a_cause(first_seed):
    reached = Counter()
    for seed in range(first_seed, first_seed + HISTORIES):
        history = History(seed)
        for record in history.play():
            reached.update([record.state, record.move])
        reached["causes"] += len(history.causes_had)
    assert [value for value in (*State, *NextMove) if not reached[value]] == []
    assert reached["causes"] > HISTORIES
