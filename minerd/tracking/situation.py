"""What the machine is given about one issue, and what it gives back. Times are milliseconds."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from minerd.endings import EndCause
from minerd.github.authors import Voices
from minerd.stores.claims.claims import Claimant
from minerd.stores.events.facts import Facts
from minerd.stores.events.prs import FINISHED, Outcome
from minerd.stores.events.watches import Pr, Watch
from minerd.stores.queue.followed import (
    ClosingPull,
    Followed,
    IssueDetails,
    IssueSnapshot,
    ItemChange,
    Pace,
    Round,
)
from minerd.stores.queue.needs import Kind
from minerd.stores.queue.tracks import Track


class ItemState(Enum):
    ABSENT = auto()
    QUEUED = auto()
    DELAYED = auto()
    RUNNING = auto()
    PARKED = auto()
    DONE = auto()

    @property
    def is_waiting(self) -> bool:
        return self in (ItemState.QUEUED, ItemState.DELAYED)


class Link(NamedTuple):
    """A pull request that is linked to the issue, with the facts from its last poll."""

    watch: Watch
    facts: Facts | None

    @property
    def number(self) -> int:
        return self.watch.number

    @property
    def is_open(self) -> bool:
        return self.watch.state not in FINISHED

    @property
    def is_merged(self) -> bool:
        return self.watch.state == Outcome.MERGED

    @property
    def in_queue(self) -> bool:
        return self.facts is not None and self.facts.in_queue

    def facts_since(self, at: int | None) -> Facts | None:
        """Return its facts if they are from a poll that began at this time or later."""
        facts = self.facts
        is_recent = facts and at is not None and facts.began_at >= at
        return facts if facts and is_recent and facts.words is not None else None


class Question(NamedTuple):
    """What an agent asked when it parked its item."""

    text: str
    asked_at: int


class Situation(NamedTuple):
    now: int
    started_at: int
    """When the daemon started."""
    interval: int
    track: Track
    number: int
    item: ItemState
    item_changes: list[ItemChange]
    """What has happened to the item since the last step, oldest first."""
    need: Kind | None
    """The kind of its present entry under `needsYou`."""
    summary: str | None
    """The last words of its last attempt, if its item is done."""
    has_note: bool
    """Whether the note of a requeue has yet to be answered."""
    claimant: Claimant | None
    has_command: bool
    """Whether a command whose lease has ended may still be running."""
    snapshot: IssueSnapshot | None
    polled_at: int
    """When GitHub last answered about the issue."""
    details: IssueDetails | None
    """The issue's details, if they have just been read."""
    links: list[Link]
    """The pull request that was linked last comes first."""
    linked: set[int]
    """The numbers of its closing pull requests that are linked, to this issue or another."""
    declined: set[int]
    """The numbers of those that a person has unwatched."""
    catching_up: int | None
    """The issue that holds the repository's slot for catching up with the base."""
    question: Question | None = None
    set_aside_at: int | None = None
    """When its item was parked, if a person or a bound did that, and no question or failure."""
    left_behind: str | None = None
    """What its last attempt left in the workspace, if its item is done."""
    awaits_publishing: bool = False
    """Whether a fleet has a verified commit for it, and has not finished publishing that."""
    last_cause: EndCause | None = None
    """Why its last launch ended, if a fleet has said."""
    briefed_at: int | None = None
    """If its last launch only published an earlier attempt's commit: when that attempt began."""

    @property
    def is_owed_an_attempt(self) -> bool:
        """Whether its item must not be finished, however its pull request looks."""
        return self.has_note or self.awaits_publishing

    @property
    def was_cut_short(self) -> bool:
        """Whether its last launch ended with work left, for a session that is to be resumed."""
        cause = self.last_cause
        return cause is not None and cause.keeps_session and cause.result != "done"

    @property
    def has_agent(self) -> bool:
        is_bound = bool(self.claimant and self.claimant.bound)
        return self.item is ItemState.RUNNING or self.has_command or is_bound

    @property
    def is_busy(self) -> bool:
        return self.has_agent or self.claimant is not None

    @property
    def open_links(self) -> list[Link]:
        return [link for link in self.links if link.is_open]

    @property
    def polled(self) -> list[Facts]:
        """The facts of each open pull request that has been polled."""
        return [link.facts for link in self.open_links if link.facts]

    @property
    def closers(self) -> list[ClosingPull]:
        return (self.snapshot and self.snapshot.closers) or []

    @property
    def voices(self) -> Voices:
        return Voices(self.snapshot.me if self.snapshot else None, self.track.trust)

    def link(self, number: int | None) -> Link | None:
        return next((link for link in self.links if link.number == number), None)

    def after(self, start: int, intervals: float) -> int:
        return start + round(intervals * self.interval)


class Need(NamedTuple):
    """A reason to list an issue under `needsYou`, from `due_at` on."""

    kind: Kind
    detail: str
    pr_number: int | None = None
    head: str | None = None
    action: str | None = None
    due_at: int = 0


class Action(Enum):
    """A change to the issue's item."""

    ADD = auto()
    REQUEUE = auto()
    CLEAR_LAUNCHES = auto()
    """Let its launches so far no longer count for `--max-launches`."""
    PUT_AHEAD = auto()
    GIVE_UP = auto()
    """Park it as `follow_up_failed`."""
    FINISH = auto()
    FINISH_MERGED = auto()
    STOP = auto()
    """End its attempt, and leave it queued."""
    CANCEL = auto()
    """End any attempt, and finish it."""


class Order(NamedTuple):
    action: Action
    note: str | None = None
    round: Round | None = None


@dataclass
class Effects:
    """What must happen outside the step's transaction. If it is lost, the next step repeats it."""

    repeat_at: int | None = None
    to_link: list[int] = field(default_factory=list)
    to_poll: list[Pr] = field(default_factory=list)
    to_recheck: list[Pr] = field(default_factory=list)
    """The pull requests to poll later, for what no change probe shows, such as a mended base."""
    recheck_in: float = 5
    """The poll intervals until then."""
    poll_issue: bool = False
    read_details: bool = False
    stop_claims_before: int | None = None
    """Stop a command that has held the issue's claim since before this time."""

    def repeat_by(self, at: int) -> None:
        self.repeat_at = min(at, self.repeat_at or at)


@dataclass
class Decision:
    record: Followed
    """The next record, which holds the next state and the next move."""
    orders: list[Order] = field(default_factory=list)
    need: Need | None = None
    """The issue's own need. A parked item has its entry from the queue instead."""
    is_withheld: bool = False
    """Whether its item must not be served for now."""
    holds_slot: bool = False
    """Whether the issue has the repository's slot for catching up."""
    pace: Pace | None = None
    effects: Effects = field(default_factory=Effects)
