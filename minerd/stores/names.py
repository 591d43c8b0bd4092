"""SQL for matching repositories and API URLs the way people mean them."""

from minerd.sqlite.connection import Tx

# loopover-miner stores names and URLs as they were typed, so each may have several spellings.
SAME_REPO = "repo_full_name COLLATE NOCASE IN (?1, ?1 || '.git')"
SAME_URL = "rtrim(api_base_url, '/') = ?2 COLLATE NOCASE"
SAME_PLACE = f"{SAME_REPO} AND {SAME_URL}"


def stored_spelling_sql(table: str) -> str:
    """An expression for repository `?1` as `table` already spells it."""
    return (
        f"coalesce((SELECT repo_full_name FROM {table} "
        "WHERE repo_full_name = ?1 COLLATE NOCASE LIMIT 1), ?1)"
    )


def stored_spelling(tx: Tx, table: str, repo: str) -> str:
    return str(tx.value(f"SELECT {stored_spelling_sql(table)}", repo))


class Filter:
    """A WHERE clause made of the conditions whose value was given."""

    def __init__(self, repo: str | None = None, url: str | None = None) -> None:
        self.sql = "1"
        self.values: list[object] = []
        self.add("repo_full_name = ? COLLATE NOCASE", repo)
        self.add("rtrim(api_base_url, '/') = ? COLLATE NOCASE", url)

    def add(self, condition: str, value: object) -> "Filter":
        if value is not None:
            self.sql += f" AND {condition}"
            self.values.append(value)
        return self
