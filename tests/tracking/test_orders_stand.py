"""Seeded histories in which people give orders and reviews, and attempts end in every way.

The test keeps its own list of what is owed. Only an attempt that was briefed later and ended
`done`, or a person, takes anything off it, and the item must not rest as done while it has entries.
"""

from collections import Counter

from msgspec.structs import replace

from minerd.stores.events.facts import Author, Facts, Failure, Words, WordsKind
from minerd.stores.events.prs import Outcome
from minerd.stores.events.watches import Watch
from minerd.stores.queue.followed import (
    ClosingPull,
    IssueDetails,
    IssueSnapshot,
    IssueState,
    ItemChange,
    ItemChangeKind,
)
from minerd.stores.queue.needs import Kind
from minerd.stores.queue.tracks import Track
from minerd.tracking.situation import Link
from tests.tracking.test_machine import DELAYED, DONE, INTERVAL, PARKED, QUEUED, RUNNING, History

HISTORIES, EVENTS = 100, 50
PULL = 101
PEOPLE = (Author("me", can_push=True), Author("maintainer", can_push=True))
RED = Failure("test", "failure", None, None, False, None)
GREEN = Facts(
    head="",
    branch="fix",
    outcome=Outcome.READY,
    reason=None,
    waiting_on=None,
    failures=[],
    change_requests=[],
    threads=[],
    can_merge=True,
    pending_since=None,
    words=[],
    **dict.fromkeys(("running", "conflict", "behind", "only_behind", "draft"), False),
)


class Orders(History):
    def __init__(self, seed):
        super().__init__(seed)
        self.track, self.catching_up = Track("acme/w", "", ["agent"], None, 0, 3), None
        self.pull = None
        """The pull request as GitHub has it, which the machine learns only from a poll."""
        self.owed, self.has_note, self.tally = [], False, Counter()
        self.began_at = self.ready_from = self.inherited_from = None
        self.poll()
        self.step()

    def situation(self):
        given = super().situation()
        return given._replace(
            has_note=self.has_note,
            awaits_publishing=self.ready_from is not None,
            briefed_at=self.inherited_from,
        )

    def check_round(self, before):
        pass  # A round that only publishes leaves some of its causes to the next one.

    def move_item(self, kind, after):
        self.item_changes.append(ItemChange(kind, self.now, self.now))
        self.item, self.need = after, Kind.PARKED if after is PARKED else None

    def write(self):
        author, id = self.random.choice(PEOPLE), str(next(self.ids))
        if self.pull is None or self.sometimes(0.2):
            words = Words(id, WordsKind.COMMENT, author, self.now, self.now, is_command=True)
            self.comments = [*self.comments, words]
        else:
            kind = self.random.choice(list(WordsKind))
            author = PEOPLE[1] if kind is WordsKind.REQUEST else author
            thread = id if kind is WordsKind.THREAD else None
            words = Words(id, kind, author, self.now, self.now, kind is WordsKind.COMMENT, thread)
            self.pull = replace(self.pull, words=[*self.pull.words, words])
        self.owed.append(words)

    def push(self, may_fail=True):
        if self.item is RUNNING:
            failures = [RED] * (may_fail and self.sometimes(0.3))
            self.pull = replace(self.pull or GREEN, head=str(next(self.ids)), failures=failures)

    def poll(self):
        closers = [ClosingPull(PULL, True, True)] * bool(self.pull)
        self.snapshot = IssueSnapshot(
            IssueState.OPEN, updated_at=self.now, labels=["agent"], me="me", closers=closers
        )
        self.details, self.polled_at = IssueDetails(self.snapshot.version, self.comments), self.now
        if self.pull:
            given = {"number": PULL, "linked_at": 0, "state": "open"}
            facts = replace(self.pull, began_at=self.now, steady=True)
            self.links[PULL] = Link(Watch(**dict.fromkeys(Watch._fields) | given), facts)

    def take(self):
        if self.item.is_waiting and not self.decision.is_withheld:
            self.inherited_from = self.ready_from
            self.began_at = self.ready_from or self.now
            self.move_item(ItemChangeKind.TAKEN, RUNNING)

    def finish(self):
        if self.item is RUNNING:
            self.tally["done"] += 1
            self.tally["only published"] += bool(self.inherited_from and self.owed)
            self.owed = [words for words in self.owed if words.latest > self.began_at]
            self.has_note, self.ready_from = False, None
            self.move_item(ItemChangeKind.FINISHED, DONE)

    def give_back(self):
        if self.item is RUNNING:
            self.tally["given back"] += bool(self.owed)
            if self.sometimes(0.3):
                self.ready_from = self.began_at
            self.move_item(ItemChangeKind.OTHER, DELAYED)

    def park(self):
        if self.item is RUNNING:
            self.tally["parked"] += bool(self.owed)
            self.move_item(ItemChangeKind.OTHER, PARKED)

    def requeue(self):
        if self.item is PARKED or (self.item in (DONE, DELAYED) and self.sometimes(0.3)):
            if self.sometimes(0.5):
                self.has_note, self.ready_from = True, None
            self.move_item(ItemChangeKind.REQUEUED, QUEUED)

    def waive(self):
        if self.item is not DONE and self.sometimes(0.3):
            self.owed, self.has_note, self.ready_from = [], False, None
            self.move_item(ItemChangeKind.WAIVED, DONE)

    def happen(self, event):
        self.now += self.random.randint(1, INTERVAL)
        event()
        self.step()

    def play(self):
        happenings = {
            **{self.write: 3, self.push: 4, self.poll: 5, self.take: 5, self.finish: 2},
            **{self.give_back: 2, self.park: 1, self.requeue: 2, self.waive: 1},
        }
        for event in self.random.choices(list(happenings), happenings.values(), k=EVENTS):
            self.happen(event)
            if event == self.poll and self.item is DONE:
                assert not (self.owed or self.has_note or self.ready_from), self.owed

    def come_to_rest(self):
        """Nobody writes any more, and every attempt succeeds."""
        for _ in range(4):
            self.happen(self.requeue if self.item is PARKED else self.poll)
            for event in (self.take, lambda: self.push(may_fail=False), self.finish, self.poll):
                self.happen(event)
        assert (self.item, self.owed) == (DONE, [])


def test_only_a_later_attempt_that_ends_done_or_a_person_clears_an_order_or_a_review():
    tally = Counter()
    for seed in range(HISTORIES):
        history = Orders(seed)
        history.play()
        history.come_to_rest()
        tally += history.tally
    assert min(tally[what] for what in ("done", "given back", "parked", "only published")) > 20
