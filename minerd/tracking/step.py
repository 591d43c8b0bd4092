"""One step for one issue: read its situation, ask the machine, and write what it has decided."""

from typing import NamedTuple

from minerd.sqlite.connection import Tx
from minerd.stores import outbox
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Issue
from minerd.stores.events import watches
from minerd.stores.events.watches import Pr, Source, Watch
from minerd.stores.leases import Credentials, EndedBy
from minerd.stores.opening import Stores
from minerd.stores.queue import (
    followed,
    launches,
    needs,
    queue_items,
    requeue_notes,
    tracks,
    transitions,
)
from minerd.stores.queue.followed import Followed, IssueDetails, IssueSnapshot, State
from minerd.stores.queue.needs import Kind, Subject
from minerd.stores.queue.queue_items import Item, Key
from minerd.stores.queue.tracks import Track
from minerd.stores.queue.transitions import Ending
from minerd.tracking import holds, machine
from minerd.tracking.situation import (
    Action,
    Decision,
    Effects,
    ItemState,
    Link,
    Order,
    Question,
    Situation,
)

_FORCE = Credentials(force=True)
_RECHECKED_AT_FULL_PACE = 10
"""When broken CI stops more issues than this, their pull requests are polled less often."""


class Context(NamedTuple):
    stores: Stores
    interval: int
    """The poll interval, in milliseconds."""
    max_failures: int
    started_at: int


class Ref(NamedTuple):
    """Identifies an issue. The repository's name is folded to lower case."""

    repo: str
    number: int


class StepInput(NamedTuple):
    track: Track
    ref: Ref
    snapshot: IssueSnapshot | None = None
    details: IssueDetails | None = None
    """These two are what GitHub has just said of the issue, if that is the reason for the step."""

    @property
    def issue(self) -> Issue:
        return Issue(self.track.repo, self.track.url, self.ref.number)


def _state_of(item: Item | None) -> ItemState:
    if item is None:
        return ItemState.ABSENT
    if item.status != "queued":
        return ItemState.RUNNING if item.status == "in_progress" else ItemState.DONE
    if item.parked:
        return ItemState.PARKED
    return ItemState.DELAYED if item.not_before else ItemState.QUEUED


def read_situation(
    tx: Tx, context: Context, given: StepInput, record: Followed | None, now: int, polled_at: int
) -> Situation:
    """Read the three stores, during a transaction on the queue."""
    issue, stores = given.issue, context.stores
    known = record.snapshot if record else None
    snapshot = holds.merged(known, given.snapshot) if given.snapshot else known
    closers = (snapshot and snapshot.closers) or []

    def read_watches(events: Tx) -> tuple[list[Link], list[Watch]]:
        links = reversed(watches.linked_to(events, issue.repo, issue.number))
        here = [Pr(issue.repo, pull.number) for pull in closers if pull.elsewhere is None]
        return (
            [Link(watch, watches.facts(events, watch.pr)) for watch in links],
            [watch for pr in watches.as_stored(events, here) if (watch := watches.get(events, pr))],
        )

    links, of_closers = stores.events.peek(read_watches)
    key = queue_items.key_of(issue)
    item = queue_items.find(tx, key)
    is_done = item is not None and item.status == "done"
    need, note = needs.get(tx, item.key if item else key), item.note if item else None
    parked = need if need and need.kind is Kind.PARKED else None
    is_set_aside = parked and not (parked.is_question or parked.is_failed_item)
    return Situation(
        now=now,
        started_at=context.started_at,
        interval=context.interval,
        track=given.track,
        number=issue.number,
        item=_state_of(item),
        item_changes=followed.item_changes(tx, issue.repo, issue.number),
        need=need.kind if need else None,
        summary=launches.last_summary(tx, key) if is_done else None,
        has_note=requeue_notes.get(tx, key) is not None,
        claimant=stores.claims.peek(lambda ledger: claims.claimants(ledger, [issue])).get(issue),
        has_command=queue_items.has_command(tx, key),
        snapshot=snapshot,
        polled_at=polled_at,
        details=given.details,
        links=links,
        linked={watch.number for watch in of_closers if watch.issue_number is not None},
        declined={watch.number for watch in of_closers if watch.source == Source.DECLINED},
        catching_up=tracks.updating(tx, issue.repo),
        question=Question(note, parked.since) if parked and parked.is_question and note else None,
        set_aside_at=parked.since if parked and is_set_aside else None,
        left_behind=launches.last_left_behind(tx, key) if is_done else None,
        awaits_publishing=launches.awaits_publishing(tx, key),
        last_cause=launches.last_cause(tx, key),
        briefed_at=launches.briefed_at(tx, key),
    )


def run(tx: Tx, context: Context, given: StepInput, polled_at: int) -> Effects:
    """Run the step. `polled_at` is when GitHub last answered about this issue."""
    track, number, key = given.track, given.ref.number, queue_items.key_of(given.issue)
    stored = followed.get(tx, track.repo, number)
    situation = read_situation(tx, context, given, stored, tx.now, polled_at)
    decision = machine.advance(stored, situation)
    record = decision.record
    for order in decision.orders:
        _carry_out(tx, context, track, key, order, record)
    item = queue_items.find(tx, key)
    if item and record.snapshot:
        transitions.set_issue_state(tx, item, record.snapshot.title, record.held)
    _write_need(tx, item.key if item else key, decision, situation)
    if decision.holds_slot != (situation.catching_up == number):
        tracks.set_updating(tx, track.repo, number if decision.holds_slot else None)
    followed.forget_item_changes(tx, track.repo, number)  # This includes the step's own changes.
    followed.put(tx, track, number, record, decision.pace, decision.is_withheld)
    _write_repository_need(tx, track, decision)
    return decision.effects


def _carry_out(
    tx: Tx, context: Context, track: Track, key: Key, order: Order, record: Followed
) -> None:
    action, note, follow_up = order
    stopped = Ending("stopped", note, fault=False)
    if (item := queue_items.find(tx, key)) is None:
        if action is Action.ADD:
            transitions.add(tx, key, track.priority)
        return
    match action:
        case Action.REQUEUE:
            transitions.make_queued(tx, item, item.priority)
            counts = follow_up is not None and follow_up.counts
            outbox.amend(tx, note=note, round=record.rounds_used + 1 if counts else None)
        case Action.CLEAR_LAUNCHES:
            launches.clear_count(tx, item.key)
        case Action.PUT_AHEAD:
            transitions.put_ahead(tx, item.key)
        case Action.GIVE_UP if follow_up:
            transitions.make_queued(tx, item, item.priority)
            queued = queue_items.find(tx, key) or item  # Queueing gave it a pending row.
            kind, head = Kind.FOLLOW_UP_FAILED, follow_up.head
            transitions.park_queued(tx, queued, note, kind=kind, head=head)
            needs.put(tx, item.key, kind, note or "", head, pr_number=follow_up.pr_number)
        case Action.FINISH:
            transitions.finish(tx, key, _FORCE, Ending("done", note))
        case Action.FINISH_MERGED:
            merged = Ending("done", "its pull request was merged")
            transitions.finish(tx, key, _FORCE, merged, EndedBy.MERGE)
        case Action.CANCEL:
            transitions.finish(tx, key, _FORCE, stopped)
        case Action.STOP:
            transitions.release(tx, key, _FORCE, stopped, context.max_failures)


def _write_need(tx: Tx, subject: Key, decision: Decision, situation: Situation) -> None:
    if decision.record.state is State.GAVE_UP:
        return  # Its entry came with the parking, and goes with it.
    if need := decision.need:
        kind, detail, pr_number, head, action, _ = need
        needs.put(tx, subject, kind, detail, head, pr_number=pr_number, action=action)
    else:
        needs.drop(tx, subject, *needs.OF_ISSUES)
    if any(link.in_queue for link in situation.open_links):
        needs.forget_events(tx, subject)  # If the queue throws it out, a person must hear again.


def _write_repository_need(tx: Tx, track: Track, decision: Decision) -> None:
    subject = Subject.ci(track.repo, track.url)
    detail, stopped = followed.broken_ci(tx, track.repo)
    if detail:
        needs.put(tx, subject, Kind.CI_BROKEN, detail)
    else:
        needs.drop(tx, subject, Kind.CI_BROKEN)
    if decision.record.broken_ci:
        decision.effects.recheck_in *= max(stopped // _RECHECKED_AT_FULL_PACE, 1)
