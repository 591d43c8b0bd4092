"""SQL for matching repositories and API URLs the way people mean them."""

from collections.abc import Sequence

import msgspec

from minerd.sqlite.connection import Tx

LONGEST = 1024
"""Characters in an owner, an identifier or the like."""

# loopover-miner stores names and URLs as they were typed, so each may have several spellings.


def same_place(repo: str, url: str, row: str = "") -> str:
    return (
        f"{row}repo_full_name COLLATE NOCASE IN ({repo}, {repo} || '.git') "
        f"AND rtrim({row}api_base_url, '/') = {url} COLLATE NOCASE"
    )


SAME_REPO = "repo_full_name COLLATE NOCASE IN (?1, ?1 || '.git')"
SAME_URL = "rtrim(api_base_url, '/') = ?2 COLLATE NOCASE"
SAME_PLACE = same_place("?1", "?2")


def folded_repo_sql(column: str) -> str:
    """The one spelling under which a repository is counted."""
    bare = f"substr({column}, 1, length({column}) - 4)"
    return f"lower(CASE WHEN {column} LIKE '%.git' THEN {bare} ELSE {column} END)"


def folded(name: str) -> str:
    return name.lower().removesuffix(".git").rstrip("/")


def stored_spelling_sql(table: str, repo: str = "?1") -> str:
    """An expression for a repository as `table` already spells it."""
    return (
        f"coalesce((SELECT repo_full_name FROM {table} "
        f"WHERE repo_full_name = {repo} COLLATE NOCASE LIMIT 1), {repo})"
    )


def stored_spelling(tx: Tx, table: str, repo: str) -> str:
    return str(tx.value(f"SELECT {stored_spelling_sql(table)}", repo))


def as_json(value: object) -> str:
    """Many values as one parameter, for `json_each`: one statement costs far less than many."""
    return msgspec.json.encode(value).decode()


def field(position: int) -> str:
    """One field of the row that `json_each` is at."""
    return f"json_extract(value, '$[{position}]')"


class Filter:
    """A WHERE clause made of the conditions whose value was given."""

    def __init__(self, repo: str | None = None, url: str | None = None) -> None:
        self.repo, self.url = repo, url
        self.sql = "1"
        self.values: list[object] = []
        self.add("repo_full_name = ? COLLATE NOCASE", repo)
        self.add("rtrim(api_base_url, '/') = ? COLLATE NOCASE", url)

    def add(self, condition: str, value: object) -> "Filter":
        if value is not None:
            self.sql += f" AND {condition}"
            self.values.append(value)
        return self

    def among(self, expression: str, values: Sequence[object]) -> "Filter":
        if values:
            self.sql += f" AND {expression} IN ({', '.join('?' * len(values))})"
            self.values += values
        return self
