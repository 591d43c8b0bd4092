"""Parsing one word or cell as an issue, a repository or a priority."""

import re
from enum import IntEnum
from typing import NamedTuple

from minerctl import refs


class Form(IntEnum):
    """How an issue is written. A higher form is more certain to mean an issue."""

    NONE = 0
    BARE = 1  # 12
    MARKED = 2  # #12
    WHOLE = 3  # acme/widgets#12, or a URL


class Issue(NamedTuple):
    repo: str | None
    number: int
    form: Form
    is_pull: bool = False


_WRAPPED = re.compile(
    r"""=HYPERLINK\("([^"]*)".*\)|\[.*\]\(([^()\s]*)\)|<(.*)>|=?"(.*)"|`(.*)`|\*\*(.*)\*\*"""
    r"|'([^']*)'?",
    re.IGNORECASE,
)
_API_PATH = re.compile(r"(?<=//)(?:api\.([^/]*)|([^/]*)/api/v3)/repos/")
_NUMBER = re.compile(r"(#?)([0-9]+)(?:[.,]00?)?")
_NUMERIC = re.compile(r"[-+]?[0-9]+(?:[.,][0-9]+)?(?:E[-+][0-9]{2})?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_MENTION = re.compile(r"#[0-9]|/(?:issues|pulls?)/[0-9]", re.IGNORECASE)
_CONJUNCTIONS = re.compile(r"(?:[\s,;|&+]|\band\b)+")
_MAX_LENGTH = 2000


def unwrapped(text: str) -> str:
    """Return the text without the quotes, Markdown or spreadsheet formula around it."""
    text = text.strip()
    wrapped = len(text) <= _MAX_LENGTH and _WRAPPED.fullmatch(text)
    return wrapped[wrapped.lastindex or 0].strip() if wrapped else text


def parse_issue(text: str) -> Issue:
    """Parse text that is exactly a REF, `#12` or `12`."""
    text = unwrapped(text)
    if number := _NUMBER.fullmatch(text):
        return Issue(None, refs.parse_number(number[2]), Form.MARKED if number[1] else Form.BARE)
    words = text.split()
    if not 1 <= len(words) <= 2 or re.search(r"^#|[,;|]", text):
        raise _no_issue(text)
    issue = take_issue(words)
    if words:
        raise _no_issue(text)
    return issue


def _no_issue(text: str) -> ValueError:
    return ValueError(f"{refs.quoted(text)} is not an issue; use owner/repo#N or its URL")


def take_issue(words: list[str]) -> Issue:
    """Remove one REF from the front of `words`."""
    first = words[0] = _web_url(words[0])
    if re.search(r"[,;|](?:https?://|[\w-]+/[\w.-]+#[0-9])", first):
        raise ValueError(f"{refs.quoted(first)} names several issues; put each on its own line")
    repo, number = refs.take_ref(words)
    return Issue(repo, number, Form.WHOLE, f"/pull/{number}" in first)


def _web_url(text: str) -> str:
    return _API_PATH.sub(r"\1\2/", text, 1) if "/repos/" in text[:_MAX_LENGTH] else text


def issue_in(text: str) -> Issue | None:
    try:
        return parse_issue(text) if len(text) <= _MAX_LENGTH else None
    except ValueError:
        return None


def form_of(text: str) -> Form:
    issue = issue_in(text)
    return issue.form if issue else Form.NONE


def parse_repo(text: str) -> str:
    return refs.parse_repo(_web_url(unwrapped(text)))


def repo_in(text: str) -> str | None:
    try:
        return parse_repo(text)
    except ValueError:
        return None


def mentions_issue(text: str) -> bool:
    return bool(_MENTION.search(text))


def only_issues(text: str, at_least: Form) -> bool:
    """Whether this is nothing but further issues, such as `#13, #14 and #15`."""
    words = [word for word in _CONJUNCTIONS.split(text.rstrip(". ")) if word]
    return bool(words) and all(form_of(word) >= at_least for word in words)


def is_numeric(text: str) -> bool:
    return bool(_NUMERIC.fullmatch(text))


def parse_priority(text: str) -> float:
    """Parse a priority, which may have a decimal point or a decimal comma."""
    if _THOUSANDS.fullmatch(text):
        point, whole = text.replace(",", "."), text.replace(",", "")
        raise ValueError(f"the priority {text} is ambiguous; write {point} or {whole}")
    if not is_numeric(text):
        return refs.parse_priority(text)
    digits, _, exponent = text.replace(",", ".").partition("E")
    return refs.parse_priority(digits) * 10.0 ** int(exponent or 0)
