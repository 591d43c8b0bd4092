"""What we know of each polled pull request beyond its events. It lives in the ledger's file."""

from typing import Literal, NamedTuple

from minerd.sqlite.connection import Tx
from minerd.stores import names

Source = Literal["user", "mine", "declined"]
"""Why a PR is watched, or `declined` if a person unwatched it, which a search must respect."""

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
FORMAT_2: tuple[str, ...] = ()
_THIS = "repo_full_name = ?1 AND pr_number = ?2"


class Pr(NamedTuple):
    repo: str
    number: int

    def __str__(self) -> str:
        return f"{self.repo}#{self.number}"

    @property
    def key(self) -> "Pr":
        return Pr(self.repo.lower(), self.number)


class Watch(NamedTuple):
    repo: str
    number: int
    url: str
    source: Source | None
    issue_number: int | None
    current_name: str | None
    polled_at: int | None
    next_poll_at: int | None
    error: str | None
    error_at: int | None

    @property
    def pr(self) -> Pr:
        return Pr(self.repo, self.number)

    @property
    def watched(self) -> bool:
        return self.source in ("user", "mine")


_SELECT = """SELECT repo_full_name, pr_number, api_base_url, source, issue_number, current_name,
    polled_at, next_poll_at, error, error_at FROM minerd_watches"""


def get(tx: Tx, pr: Pr) -> Watch | None:
    row = tx.execute(f"{_SELECT} WHERE {_THIS}", pr).fetchone()
    return None if row is None else Watch._make(row)


def listed(tx: Tx, repo: str | None = None) -> list[Watch]:
    where = names.Filter(repo)
    return [Watch._make(row) for row in tx.execute(f"{_SELECT} WHERE {where.sql}", where.values)]


def as_stored(tx: Tx, named: list[Pr]) -> list[Pr]:
    """A renamed repository's pull requests stay under the name by which we first knew them."""
    sql = """SELECT current_name, pr_number, repo_full_name FROM minerd_watches
        WHERE repo_full_name <> current_name"""
    renamed = {Pr(new, number).key: Pr(old, number) for new, number, old in tx.execute(sql)}
    return [pr if get(tx, pr) else renamed.get(pr.key, pr) for pr in named]


def memory(tx: Tx, pr: Pr) -> str | None:
    """What the GitHub client kept from its last poll."""
    text: str | None = tx.value(f"SELECT memory FROM minerd_watches WHERE {_THIS}", *pr)
    return text


def put(tx: Tx, pr: Pr, url: str, **columns: object) -> None:
    """Set these columns, making the row if need be."""
    tx.execute(
        "INSERT OR IGNORE INTO minerd_watches (repo_full_name, pr_number, api_base_url) "
        f"VALUES ({names.stored_spelling_sql('minerd_watches')}, ?2, ?3)",
        (*pr, url),
    )
    assignments = ", ".join(f"{name} = ?{place}" for place, name in enumerate(columns, 3))
    tx.execute(f"UPDATE minerd_watches SET {assignments} WHERE {_THIS}", (*pr, *columns.values()))
