"""Cutting a listing into pages that are small in rows and in bytes."""

from collections.abc import Iterable
from typing import Any

PAGE_CHARACTERS = 512 * 1024
MOST_REPOSITORIES = 100_000
"""In a reply that has a line for each, and no pages."""
Columns = tuple[Any, ...]


def take_page(
    rows: Iterable[Columns], limit: int, *long_columns: int, budget: int = PAGE_CHARACTERS
) -> tuple[list[Columns], bool]:
    """The first rows, and whether any are left."""
    page: list[Columns] = []
    characters = 0
    for row in rows:
        if len(page) == limit or characters > budget:
            return page, True
        page.append(row)
        characters += 100 + sum(len(str(row[column])) for column in long_columns)
    return page, False
