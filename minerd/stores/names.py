"""SQL for matching repositories and API URLs the way people mean them.

loopover-miner stores names and URLs as they were typed, so each may have several spellings. Two
rows that differ only in spelling are called twins.
"""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from minerctl import refs
from minerd.sqlite.connection import Tx

LONGEST = 1024
"""The most characters in an owner, an identifier or the like."""
AMONG = "IN (SELECT value FROM json_each(?))"
"""SQL that tests for membership of a list, which is passed through `as_json`."""


def same_repo_and_url(repo: str, url: str, table: str = "") -> str:
    return (
        f"{table}repo_full_name COLLATE NOCASE IN ({repo}, {repo} || '.git') "
        f"AND rtrim({table}api_base_url, '/') = {url} COLLATE NOCASE"
    )


SAME_REPO = "repo_full_name COLLATE NOCASE IN (?1, ?1 || '.git')"
SAME_URL = "rtrim(api_base_url, '/') = ?2 COLLATE NOCASE"
SAME_REPO_AND_URL = same_repo_and_url("?1", "?2")


def in_any_spelling(query: str, item_column: str = "identifier") -> str:
    """Complete a query that ends in WHERE or AND, to find the repository, URL and item in ?1 to ?3.

    The union is quicker than `SAME_REPO`, for which SQLite makes a temporary table.
    """
    return " UNION ALL ".join(
        f"{query} repo_full_name COLLATE NOCASE = {repo} AND {SAME_URL} AND {item_column} = ?3"
        for repo in ("?1", "?1 || '.git'")
    )


def same_key(row: str, item_column: str = "identifier") -> str:
    """SQL that matches a side table's key exactly with that of `row`, such as a trigger's NEW."""
    return " AND ".join(
        f"{column} = {row}.{column}" for column in ("repo_full_name", item_column, "api_base_url")
    )


def folded_repo_sql(column: str) -> str:
    """SQL for `folded`."""
    bare = f"substr({column}, 1, length({column}) - 4)"
    return f"lower(CASE WHEN {column} LIKE '%.git' THEN {bare} ELSE {column} END)"


def folded(name: str) -> str:
    """The one spelling under which a repository is counted."""
    return name.lower().removesuffix(".git").rstrip("/")


def stored_spelling_sql(table: str, repo: str = "?1") -> str:
    """SQL for a repository as `table` already spells it."""
    return (
        f"coalesce((SELECT repo_full_name FROM {table} "
        f"WHERE repo_full_name = {repo} COLLATE NOCASE LIMIT 1), {repo})"
    )


def stored_spelling(tx: Tx, table: str, repo: str) -> str:
    return str(tx.value(f"SELECT {stored_spelling_sql(table)}", repo))


@lru_cache(maxsize=4096)
def is_valid_key(column: str, value: object) -> bool:
    """Whether a call could name a row that has this value in one of its key's columns."""
    if not isinstance(value, str):
        return False
    try:
        if column == "repo_full_name":
            return refs.parse_repo(value) in (value, value.removesuffix(".git"))
        if column == "api_base_url":
            return refs.parse_api_url(value).lower() == value.rstrip("/").lower()
    except ValueError:
        return False
    return value == value.strip() and 0 < len(value) <= LONGEST and "\0" not in value


def as_json(value: object) -> str:
    """Many values as one parameter, for `json_each`. One statement costs far less than many."""
    return msgspec.json.encode(value).decode()


def json_field(position: int) -> str:
    """SQL for one field of the tuple that `json_each` is at."""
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
