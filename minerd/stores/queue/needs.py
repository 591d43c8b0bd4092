"""What needs a person: at most one entry for a subject, and an event when it is new."""

from enum import StrEnum
from typing import NamedTuple

from minerd.sqlite.connection import Tx
from minerd.stores import outbox
from minerd.stores.names import same_key
from minerd.stores.queue.needs_schema import LIST_PARKED, ORDER
from minerd.stores.queue.queue_items import Key


class Subject(NamedTuple):
    """What a need is about. A field is '' where it does not apply. An item's `Key` also serves."""

    repo: str = ""
    url: str = ""
    identifier: str = ""

    @classmethod
    def fleet(cls, name: str) -> "Subject":
        return cls(identifier=name)

    @classmethod
    def github(cls, repo: str = "") -> "Subject":
        """Our access to one repository, or to all of GitHub."""
        return cls(repo=repo)

    @classmethod
    def ci(cls, repo: str, url: str) -> "Subject":
        """A repository's CI, whose entry stands beside the one for our access to it."""
        return cls(repo=repo, url=url)

    @classmethod
    def origin(cls, item: Key) -> "Subject":
        """A fleet's use of an item's repository. The final slash keeps it apart from `ci`."""
        return cls(repo=item.repo.removesuffix(".git"), url=f"{item.url.rstrip('/').lower()}/")


class Kind(StrEnum):
    PARKED = "parked"
    FLEET_RESTING = "fleet_resting"
    AGENT_UNAVAILABLE = "agent_unavailable"
    FOLLOW_UP_FAILED = "follow_up_failed"
    NO_PR = "no_pr"
    PR_STUCK = "pr_stuck"
    PR_CAN_MERGE = "pr_can_merge"
    PR_CLOSED = "pr_closed"
    ISSUE_CHANGED = "issue_changed"
    STALLED = "stalled"
    CI_BROKEN = "ci_broken"
    GITHUB = "github"
    REPO_UNAVAILABLE = "repo_unavailable"


OF_ISSUES = (
    Kind.FOLLOW_UP_FAILED,
    Kind.NO_PR,
    Kind.PR_STUCK,
    Kind.PR_CAN_MERGE,
    Kind.PR_CLOSED,
    Kind.ISSUE_CHANGED,
    Kind.STALLED,
)
"""The kinds that tracking raises for a followed issue."""


class NeedRow(NamedTuple):
    subject: Subject
    kind: Kind
    detail: str
    since: int
    pr_number: int | None
    action: str | None
    """What to do, if that is not the usual thing for its kind."""
    is_failed_item: bool
    """Whether the item was parked for its failures."""
    is_question: bool
    """Whether the item is parked because its holder asked something."""


HAS_KIND = f"EXISTS (SELECT 1 FROM minerd_needs WHERE {same_key('q')} AND kind = ?)"
"""SQL for `queue_items.select` that finds the items with one kind of need."""
_THIS = "repo_full_name = ?1 AND api_base_url = ?2 AND identifier = ?3"
_WORDING = "detail, pr_number, action, is_failed_item"
_IS_QUESTION = f"""EXISTS (SELECT 1 FROM minerd_pending
    WHERE {same_key("minerd_needs")} AND parked AND is_question)"""
_DETAIL_CHARACTERS = 2000


def current_kind(tx: Tx, subject: Subject | Key) -> Kind | None:
    kind = tx.value(f"SELECT kind FROM minerd_needs WHERE {_THIS}", *subject)
    return None if kind is None else Kind(kind)


def put(
    tx: Tx,
    subject: Subject | Key,
    kind: Kind,
    detail: str,
    head: str | None = None,
    *,
    pr_number: int | None = None,
    action: str | None = None,
    is_failed_item: bool = False,
) -> None:
    """Replace the subject's entry. For one kind and `head` commit, it writes one event at most."""
    need, detail = (*subject, kind, head), detail[:_DETAIL_CHARACTERS]
    wording = (detail, pr_number, action, is_failed_item)
    same = f"{_THIS} AND kind = ?4 AND head IS ?5"
    stored = tx.execute(f"SELECT {_WORDING} FROM minerd_needs WHERE {same}", need)
    if stored_wording := stored.fetchone():
        if stored_wording != wording:
            tx.execute(
                f"UPDATE minerd_needs SET ({_WORDING}) = (?4, ?5, ?6, ?7) WHERE {_THIS}",
                (*subject, *wording),
            )
        return
    row = (*need, detail, tx.now, pr_number, action, is_failed_item)
    tx.execute("INSERT OR REPLACE INTO minerd_needs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    remember_event = "INSERT OR IGNORE INTO minerd_told VALUES (?, ?, ?, ?, ?)"
    if head is None or tx.execute(remember_event, need).rowcount:
        repo, url, identifier = (part or None for part in subject)
        if url and not identifier:
            url = url.rstrip("/")
        outbox.insert(tx, "needs_you", repo, url, identifier, kind=kind, detail=detail, head=head)


def drop(tx: Tx, subject: Subject | Key, *kinds: Kind) -> None:
    """End the subject's entry if it is of one of these kinds. A parked item shows as such again."""
    if current_kind(tx, subject) in kinds:
        tx.execute(f"DELETE FROM minerd_needs WHERE {_THIS}", subject)
        tx.execute(f"{LIST_PARKED} AND {_THIS}", subject)


def forget_events(tx: Tx, subject: Subject | Key) -> None:
    """Let the subject's needs write their events again, even for the same head commit."""
    tx.execute(f"DELETE FROM minerd_told WHERE {_THIS}", subject)


def drop_all_of(tx: Tx, repo: str, *kinds: Kind) -> None:
    for need in _select(tx, "WHERE repo_full_name = ?", repo):
        drop(tx, need.subject, *kinds)


def _select(tx: Tx, clauses: str, *values: object) -> list[NeedRow]:
    rows = tx.execute(
        f"""SELECT CAST(repo_full_name AS TEXT), CAST(api_base_url AS TEXT),
            CAST(identifier AS TEXT), kind, detail, since, pr_number, action, is_failed_item,
            {_IS_QUESTION}
        FROM minerd_needs {clauses}""",
        values,
    )
    return [
        NeedRow(Subject(repo, url, identifier), Kind(kind), *rest)
        for repo, url, identifier, kind, *rest in rows
    ]


def of_kind(tx: Tx, kind: Kind) -> list[NeedRow]:
    return _select(tx, "WHERE kind = ?", kind)


def get(tx: Tx, subject: Subject | Key) -> NeedRow | None:
    return next(iter(_select(tx, f"WHERE {_THIS}", *subject)), None)


def listed(tx: Tx, repo: str | None, limit: int) -> tuple[list[NeedRow], int]:
    """The first entries, and how many there are. An entry with no repository is always listed."""
    where, values = ("WHERE repo_full_name IN ('', ?)", (repo,)) if repo else ("", ())
    first = _select(tx, f"{where} ORDER BY {ORDER} LIMIT {limit}", *values)
    return first, tx.value(f"SELECT count(*) FROM minerd_needs {where}", *values)
