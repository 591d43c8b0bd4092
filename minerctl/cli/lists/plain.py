"""Plain lists: each line is an issue, perhaps followed by a priority, a title or a comment."""

import re
from typing import NamedTuple

from minerctl import refs
from minerctl.cli.lists import cells
from minerctl.cli.lists.cells import Form, Issue
from minerctl.cli.lists.parsed import LeftOut, ParsedList, Unreadable, at_line

_NUMBER_FIRST = re.compile(r"(#[0-9]+|[0-9]+(?!\.))(?:$|\s|:|\.(?=\s|$)|(?=[,;|]))")
_MARKED_FIRST = re.compile(r"#[0-9]")
_EMPTY_ROW = re.compile(r'[\s,;|"]*')
_BANNER = re.compile(r"Showing ([0-9]+) of ([0-9]+) [a-z ]+?(?: in (\S+/\S+).*)?")
_LONGEST_BANNER = 300


class Line(NamedTuple):
    issue: Issue
    words: list[str]
    """The words between the issue and the comment."""
    comment: str

    @property
    def is_untitled(self) -> bool:
        """Whether the issue is followed by a priority at most, and so has no title."""
        return not self.words or (len(self.words) == 1 and _is_priority(self.words[0]))


def _is_priority(word: str) -> bool:
    return cells.is_numeric(word) or refs.looks_like_number(word)


def is_comment(text: str) -> bool:
    return text.startswith("#") and not _MARKED_FIRST.match(text)


def split(text: str) -> Line:
    if number := _NUMBER_FIRST.match(text):
        issue, words = cells.parse_issue(number[1]), text[number.end() :].lstrip(",;|").split()
    elif text.startswith("#"):
        raise ValueError(
            f"{refs.quoted(text.split()[0])} is ambiguous; put a space after an issue's number, "
            "or after the # of a comment"
        )
    else:
        words = text.split()
        words[0] = cells.unwrapped(words[0].removesuffix(":"))
        issue = cells.take_issue(words)
    end = next((index for index, word in enumerate(words) if word.startswith("#")), len(words))
    return Line(issue, words[:end], " ".join(words[end:]))


def try_split(text: str) -> Line | None:
    try:
        return split(text) if text else None
    except ValueError:
        return None


def is_plain(lines: list[str], repo: str | None) -> bool:
    """Whether there are only REFs, priorities and comments. No other form is then considered."""
    found = False
    for text in map(str.strip, lines):
        if text and not text.startswith("#"):
            line = try_split(text)
            if line is None or line.issue.form != Form.WHOLE or not line.is_untitled:
                return False
            found = True
    return found or repo is None


def without_banner(lines: list[str], parsed: ParsedList) -> list[str]:
    """Blank out the line that `gh` prints above its table on a terminal."""
    kept = list(lines)
    for number, text in enumerate(lines, 1):
        if banner := _BANNER.fullmatch(text.strip()[:_LONGEST_BANNER]):
            shown, total, repo = banner.groups()
            if repo and parsed.repo and repo.lower() != parsed.repo.lower():
                raise Unreadable(number, f"these are issues of {refs.quoted(repo)}; correct --repo")
            if shown != total:
                parsed.warn(number, f"gh listed only {shown} of {total}; raise its --limit")
            kept[number - 1] = ""
    return kept


def without_titles_first(lines: list[str]) -> list[str]:
    """If every line is a title followed by a URL, keep only the URLs."""
    urls: dict[int, str] = {}
    is_sure = False
    for index, text in enumerate(map(str.strip, lines)):
        if text and not is_comment(text):
            *title, url = text.split()
            issue, line = cells.issue_in(url), try_split(text)
            if not (title and issue and "://" in url) or (line and line.issue.form == Form.WHOLE):
                return lines
            # `7 again URL` could also be issue 7, with a title that ends in a URL.
            is_sure = is_sure or line is None or line.issue.number == issue.number
            urls[index] = url
    return [urls.get(index, "") for index in range(len(lines))] if is_sure else lines


def read(lines: list[str], parsed: ParsedList) -> None:
    found: dict[int, Line] = {}
    for number, text in enumerate(map(str.strip, lines), 1):
        if parsed.repo is None and _MARKED_FIRST.match(text):
            parsed.warn(number, LeftOut.NEEDS_REPO)
        elif not is_comment(text) and not _EMPTY_ROW.fullmatch(text):
            with at_line(number):
                found[number] = split(text)
    # A single word after a REF is taken for a mistyped priority, unless other lines have titles.
    has_titles = any(line.words[1:] and not _is_priority(line.words[0]) for line in found.values())
    all_alike = all(_is_bare_with_title(line) for line in found.values())
    for number, line in found.items():
        with at_line(number):
            if _is_bare_with_title(line) and (not all_alike or _names_another(line)):
                raise ValueError(
                    f"it is ambiguous whether {line.issue.number} is an issue or begins a title; "
                    f"write #{line.issue.number}, or make the line a `# comment`"
                )
            _check_one_issue(line, may_be_a_row=len(found) == 1 or "\t" in lines[number - 1])
            priority = _priority(line, has_titles or line.issue.form != Form.WHOLE)
        if priority is not None and has_titles:
            parsed.warn(number, "the number after the issue is its priority, not its title")
        if line.issue.is_pull:
            parsed.warn(number, "a pull request's number is queued as if it were an issue's")
        parsed.add(number, line.issue._replace(is_pull=False), priority)


def _is_bare_with_title(line: Line) -> bool:
    return line.issue.form == Form.BARE and not line.is_untitled


def _names_another(line: Line) -> bool:
    return cells.form_of(line.words[-1]) == Form.WHOLE


def _check_one_issue(line: Line, may_be_a_row: bool) -> None:
    rest = " ".join([*line.words, line.comment]).strip()
    if line.is_untitled and line.comment:
        several = cells.only_issues(line.comment, Form.MARKED)
        rest = line.comment
    elif line.is_untitled:
        several = may_be_a_row and line.issue.form == Form.BARE == cells.form_of(rest)
    else:
        several = cells.only_issues(rest, Form.BARE) or cells.form_of(line.words[0]) == Form.WHOLE
    if several:
        raise ValueError(
            f"{refs.quoted(rest)} is ambiguous after an issue; put each issue on its own line, "
            "as in `#12 5` with a priority, or `#12 # see #13` with a comment"
        )


def _priority(line: Line, may_have_title: bool) -> float | None:
    if not line.words or (may_have_title and not line.is_untitled):
        return None
    priority = cells.parse_priority(line.words[0])
    if line.words[1:]:
        raise ValueError(f"unexpected {refs.quoted(line.words[1])}; put # before a comment")
    return priority
