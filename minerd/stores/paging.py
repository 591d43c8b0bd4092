"""Cutting a listing into pages that are small in rows and in bytes."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
PAGE_CHARACTERS = 512 * 1024
MOST_REPOSITORIES = 100_000
"""The limit for replies that have an entry for each repository and no pages."""
_FIXED_CHARACTERS = 100


def take_page(
    rows: Iterable[T], limit: int, long_text: Callable[[T], object], budget: int = PAGE_CHARACTERS
) -> tuple[list[T], bool]:
    """The first rows, and whether any are left. `long_text` gives a row's parts of any length."""
    page: list[T] = []
    characters = 0
    for row in rows:
        if len(page) == limit or characters > budget:
            return page, True
        page.append(row)
        characters += _FIXED_CHARACTERS + len(str(long_text(row)))
    return page, False
