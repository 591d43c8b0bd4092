"""The watch list, and each pull request's state between polls. It is in the event ledger's file."""

import string
from enum import StrEnum
from typing import NamedTuple

import msgspec

from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.events import prs
from minerd.stores.events.facts import Facts

TABLE = """CREATE TABLE minerd_watches (
    repo_full_name TEXT NOT NULL COLLATE NOCASE,
    pr_number INTEGER NOT NULL,
    api_base_url TEXT NOT NULL,
    source TEXT,
    issue_number INTEGER,
    current_name TEXT,
    polled_at INTEGER,
    next_poll_at INTEGER,
    error TEXT,
    error_at INTEGER,
    memory TEXT,
    PRIMARY KEY (repo_full_name, pr_number)
)"""
_ADDED = (
    "linked_at INTEGER",
    "settled_at INTEGER",
    "closed_at INTEGER",
    "state TEXT",
    "title TEXT",
    "branch TEXT",
    "fingerprint TEXT",
    "facts TEXT",
)
FORMAT_2: tuple[str, ...] = (
    *(f"ALTER TABLE minerd_watches ADD COLUMN {column}" for column in _ADDED),
    """UPDATE minerd_watches SET (state, branch) = (SELECT
            CASE WHEN outcome IN ('merged', 'closed') THEN outcome ELSE 'open' END, branch
        FROM (SELECT json_extract(verdict, '$.outcome') AS outcome,
                json_extract(verdict, '$.branch') AS branch
            FROM minerd_prs p WHERE p.repo_full_name = minerd_watches.repo_full_name
                AND p.pr_number = minerd_watches.pr_number))""",
    # Format 1 did not record when a link was made. Dating it now means that no review from before
    # the upgrade starts a round.
    """UPDATE minerd_watches SET linked_at = CAST(strftime('%s', 'now') AS INTEGER) * 1000
        WHERE issue_number IS NOT NULL""",
    # Format 1 did not record whether a closed pull request was watched, but a linked one was.
    """UPDATE minerd_watches SET source = 'user', closed_at = polled_at
        WHERE state = 'closed' AND source IS NULL AND issue_number IS NOT NULL""",
    """CREATE INDEX minerd_watches_by_issue ON minerd_watches (issue_number)
        WHERE issue_number IS NOT NULL""",
    """CREATE INDEX minerd_watches_renamed ON minerd_watches (pr_number)
        WHERE repo_full_name <> current_name""",
    """CREATE TABLE minerd_branch_rules (
        repo_full_name TEXT NOT NULL COLLATE NOCASE,
        branch TEXT NOT NULL,
        reading TEXT NOT NULL,
        PRIMARY KEY (repo_full_name, branch)
    )""",
    *prs.FORGET,  # A verdict has more fields than in format 1.
)
_WANTED = "source IN ('user', 'mine')"
IS_WATCHED = f"{_WANTED} AND closed_at IS NULL"
_THIS = "repo_full_name = ?1 AND pr_number = ?2"
_AS_NOCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Source(StrEnum):
    """Why a pull request is watched."""

    USER = "user"
    MINE = "mine"
    DECLINED = "declined"
    """A person unwatched it, so discovery and tracking must not watch it again."""


class Pr(NamedTuple):
    repo: str
    number: int

    def __str__(self) -> str:
        return f"{self.repo}#{self.number}"

    @property
    def key(self) -> "Pr":
        """A form that compares and sorts as the tables' NOCASE columns do."""
        repo = self.repo
        return Pr(repo.lower() if repo.isascii() else repo.translate(_AS_NOCASE), self.number)


class ListChanged(NamedTuple):
    """The commit event for a change to a watch or its link."""

    pr: Pr | None = None
    """It is None if any watch may have changed."""


class Watch(NamedTuple):
    repo: str
    number: int
    url: str
    source: str | None
    issue_number: int | None
    current_name: str | None
    polled_at: int | None
    next_poll_at: int | None
    """Set while it waits for its first poll since it was watched or linked."""
    error: str | None
    error_at: int | None
    linked_at: int | None
    settled_at: int | None
    """When its merge finished the linked issue."""
    closed_at: int | None
    """When we saw it closed unmerged. Its `source` stays, in case it is reopened."""
    state: str | None
    title: str | None
    branch: str | None
    fingerprint: str | None
    """What the change probe showed when the last background poll began."""

    @property
    def pr(self) -> Pr:
        return Pr(self.repo, self.number)

    @property
    def wanted(self) -> bool:
        return self.source in (Source.USER, Source.MINE)

    @property
    def watched(self) -> bool:
        return self.wanted and self.closed_at is None


_COLUMN_OF = {"repo": "repo_full_name", "number": "pr_number", "url": "api_base_url"}
_COLUMNS = ", ".join(_COLUMN_OF.get(name, name) for name in Watch._fields)
_SELECT = f"SELECT {_COLUMNS} FROM minerd_watches"


def _select(tx: Tx, condition: str, *values: object) -> list[Watch]:
    return [Watch._make(row) for row in tx.execute(f"{_SELECT} WHERE {condition}", values)]


def get(tx: Tx, pr: Pr) -> Watch | None:
    return next(iter(_select(tx, _THIS, *pr)), None)


def wanted(tx: Tx) -> list[Watch]:
    """Return the watches that are active, or were until their pull request was closed."""
    return _select(tx, _WANTED)


def linked_to(tx: Tx, repo: str, issue_number: int) -> list[Watch]:
    """Return an issue's watches, in the order in which they were linked."""
    return _select(
        tx,
        """issue_number = ?2 AND (+repo_full_name = ?1 OR current_name = ?1 COLLATE NOCASE)
        ORDER BY linked_at, pr_number""",
        repo,
        issue_number,
    )


def with_links(tx: Tx) -> list[Watch]:
    return _select(tx, "issue_number IS NOT NULL")


class OpenLink(NamedTuple):
    """An issue's open pull request. Every field is None if it has none."""

    pr_number: int | None = None
    branch: str | None = None
    head_repo: str | None = None
    """The repository that holds the branch, if a poll has shown it."""


def open_links(tx: Tx, repo: str, issue_number: int) -> list[OpenLink]:
    """Return the issue's unfinished pull requests, the latest last."""
    links = [link for link in linked_to(tx, repo, issue_number) if link.state not in prs.FINISHED]
    polled = {link: facts(tx, link.pr) for link in links}
    return [
        OpenLink(link.number, link.branch, known.head_repo if known else None)
        for link, known in polled.items()
    ]


def as_stored(tx: Tx, named: list[Pr]) -> list[Pr]:
    """Map each pull request to its stored name, which stays the same after a rename."""
    sql = """SELECT repo_full_name FROM minerd_watches WHERE repo_full_name <> current_name
        AND pr_number = ?2 AND current_name = ?1 COLLATE NOCASE"""
    return [pr if get(tx, pr) else Pr(tx.value(sql, *pr) or pr.repo, pr.number) for pr in named]


def poll_cache(tx: Tx, pr: Pr) -> str | None:
    """Return the JSON that the last poll stored for the next one."""
    text: str | None = tx.value(f"SELECT memory FROM minerd_watches WHERE {_THIS}", *pr)
    return text


def facts(tx: Tx, pr: Pr) -> Facts | None:
    """Return None if the pull request has not been polled."""
    text = tx.value(f"SELECT facts FROM minerd_watches WHERE {_THIS}", *pr)
    try:
        return msgspec.json.decode(text or "", type=Facts)
    except msgspec.DecodeError:
        return None


def unread(tx: Tx, repo: str) -> list[str]:
    """Return what the last polls of a repository's open, linked pull requests could not read."""
    sql = """SELECT DISTINCT sentence.value FROM minerd_watches,
            json_each(iif(json_valid(facts), facts, '{}'), '$.unread') sentence
        WHERE repo_full_name = ? AND issue_number NOT NULL AND state = 'open' ORDER BY 1"""
    return [sentence for (sentence,) in tx.execute(sql, (repo,))]


def put(tx: Tx, pr: Pr, url: str, **columns: object) -> None:
    """Set these columns, making the row if need be."""
    tx.execute(
        "INSERT OR IGNORE INTO minerd_watches (repo_full_name, pr_number, api_base_url) "
        f"VALUES ({names.stored_spelling_sql('minerd_watches')}, ?2, ?3)",
        (*pr, url),
    )
    assignments = ", ".join(f"{name} = ?{index}" for index, name in enumerate(columns, 3))
    tx.execute(f"UPDATE minerd_watches SET {assignments} WHERE {_THIS}", (*pr, *columns.values()))
    if not columns.keys().isdisjoint(("source", "closed_at", "issue_number")):
        tx.publish(ListChanged(pr))


def watch(tx: Tx, pr: Pr, url: str, source: Source, issue_number: int | None = None) -> None:
    """Watch a pull request, and link it if an issue is given. Repeating this changes nothing."""
    before = get(tx, pr)
    columns: dict[str, object] = {"source": source, "closed_at": None}
    if before is None or before.issue_number is None or issue_number is not None:
        columns["api_base_url"] = url  # Otherwise a link stays on the host for which it was made.
    if issue_number is not None and (before is None or before.issue_number != issue_number):
        columns |= {"issue_number": issue_number, "linked_at": tx.now, "settled_at": None}
    if "linked_at" in columns or before is None or not before.watched:
        columns["next_poll_at"] = tx.now
    put(tx, pr, url, **columns)


def decline(tx: Tx, watch: Watch) -> None:
    unlinked = {"issue_number": None, "linked_at": None, "settled_at": None}
    put(tx, watch.pr, watch.url, source=Source.DECLINED, closed_at=None, **unlinked)


def give_up_closed(tx: Tx, pr: Pr) -> None:
    """Stop checking whether a closed pull request has been reopened."""
    if (closed := get(tx, pr)) and closed.closed_at is not None:
        put(tx, pr, closed.url, source=None, closed_at=None)


def cached_rules(tx: Tx, repo: str, branch: str) -> str | None:
    sql = "SELECT reading FROM minerd_branch_rules WHERE repo_full_name = ? AND branch = ?"
    text: str | None = tx.value(sql, repo, branch)
    return text


def put_cached_rules(tx: Tx, repo: str, branch: str, reading: str) -> None:
    tx.execute(
        "INSERT OR REPLACE INTO minerd_branch_rules VALUES (?, ?, ?)", (repo, branch, reading)
    )
