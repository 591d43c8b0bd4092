"""Shares a number of bytes among the pieces of a text. A piece that is cut says so.

A piece has a full `size`, and a `min_size` below which it is not worth showing. Given at least that
much room, `fit` returns whole paragraphs that fit in it.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from minerd.brief.excerpt import Digest
from minerd.brief.quoting import counted, end_of, fence_for, size, start_of, visible_lines

_MIN_QUOTATION = 400
_MIN_EXCERPT = 480
"""Enough for the longest line of a digest, between two gaps."""


class Piece(Protocol):
    size: int
    min_size: int

    def fit(self, room: int) -> str: ...


class Paragraph:
    """Text of our own, which is shown whole or not at all."""

    def __init__(self, text: str) -> None:
        self._text = f"{text}\n\n"
        self.size = self.min_size = size(self._text)

    def fit(self, room: int) -> str:
        return self._text


def _fenced(source: str, fence: str, text: str) -> str:
    return f"{source}:\n{fence}\n{text}\n{fence}\n\n"


class Quotation:
    """Fenced text, after a `source` line that names its author. If too long it loses its middle."""

    def __init__(self, source: str, text: str) -> None:
        self._source, self._text = source, visible_lines(text)
        self._fence = fence_for(self._text)
        self.size = size(_fenced(source, self._fence, self._text))
        self._frame = size(self._cut("", "", size(self._text)))
        self.min_size = min(self.size, self._frame + _MIN_QUOTATION)

    def _cut(self, start: str, end: str, lost: int) -> str:
        source = f"{self._source} ({counted(lost, 'byte')} cut for room)"
        return _fenced(source, self._fence, f"{start}\n[…]\n{end}")

    def fit(self, room: int) -> str:
        if room >= self.size:
            return _fenced(self._source, self._fence, self._text)
        room -= self._frame
        start = start_of(self._text, room * 4 // 5)
        if (line_end := start.rfind("\n")) > len(start) * 3 // 4:
            start = start[:line_end]
        end = end_of(self._text, room - size(start))
        if 0 <= (line_end := end.find("\n")) < len(end) // 2:
            end = end[line_end + 1 :]
        return self._cut(start, end, size(self._text) - size(start) - size(end))


class Instruction:
    """The owner's note, as a block quotation, which ends any fence that the note opens."""

    _HEAD = "## Your instruction\n\nThe owner wrote this when queueing the item again.\n\n"
    _CUT = "\n\nCut for room: the rest of it.\n\n"

    def __init__(self, note: str) -> None:
        lines = (f"> {line}" for line in visible_lines(note).split("\n"))
        self._text = self._HEAD + "\n".join(lines) + "\n\n"
        self.size = size(self._text)
        self.min_size = min(self.size, size(self._HEAD + self._CUT) + _MIN_QUOTATION)

    def fit(self, room: int) -> str:
        if room >= self.size:
            return self._text
        return start_of(self._text, room - size(self._CUT)) + self._CUT


class LogExcerpt:
    def __init__(self, source: str, digest: Digest, max_bytes: int) -> None:
        self._source, self._digest = source, digest
        self._fence = fence_for("\n".join(line.text for line in digest.lines))
        self._frame = size(_fenced(source, self._fence, ""))
        self.size = self._frame + size(digest.excerpt(max(max_bytes, _MIN_EXCERPT)))
        self.min_size = min(self.size, self._frame + _MIN_EXCERPT)

    def fit(self, room: int) -> str:
        text = self._digest.excerpt(min(room, self.size) - self._frame)
        return _fenced(self._source, self._fence, text)


class Member(NamedTuple):
    """A piece, with the rules for how it shares its group's room."""

    piece: Piece
    noun: str
    """What the cut note calls it. A noun that begins with "the" is given no count."""
    rank: float = 0
    """Higher ranks are left out first. Among equal ranks, the last is."""
    weight: int = 1


def _left_out(members: Iterable[Member]) -> str:
    nouns = Counter(member.noun for member in members)
    names = [noun if noun.startswith("the ") else counted(n, noun) for noun, n in nouns.items()]
    return f"Cut for room: {', '.join(names)}.\n\n" if names else ""


class Group:
    """A heading and members, which share the room by weight. None gets more than it needs.

    The group is worth showing only with its first `min_members` by rank, and all ranked below zero.
    """

    def __init__(self, head: str, members: Iterable[Member], min_members: int = 1) -> None:
        self._head, self._members = f"{head}\n\n", list(members)
        self._by_rank = sorted(range(len(self._members)), key=lambda n: self._members[n].rank)
        self._note_size = size(_left_out(self._members))
        pieces = [self._members[n].piece for n in self._by_rank]
        self.size = size(self._head) + sum(piece.size for piece in pieces)
        self._all_min_size = sum(piece.min_size for piece in pieces)
        min_members += sum(member.rank < 0 for member in self._members)
        some = self._note_size + sum(piece.min_size for piece in pieces[:min_members])
        self.min_size = size(self._head) + min(self._all_min_size, some)

    def fit(self, room: int) -> str:
        members, spare = self._members, room - size(self._head)
        if spare < self._all_min_size:
            spare -= self._note_size
        kept = []
        for n in self._by_rank:
            if members[n].piece.min_size > spare:
                break
            spare -= members[n].piece.min_size
            kept.append(n)

        def demand(n: int) -> float:
            return (members[n].piece.size - members[n].piece.min_size) / members[n].weight

        # Members that need the least go first, so that the room they leave goes to the others.
        texts, weights = {}, sum(members[n].weight for n in kept)
        for n in sorted(kept, key=demand):
            piece, weight = members[n].piece, members[n].weight
            texts[n] = piece.fit(piece.min_size + spare * weight // weights)
            spare -= size(texts[n]) - piece.min_size
            weights -= weight
        note = _left_out(member for n, member in enumerate(members) if n not in texts)
        return self._head + "".join(texts[n] for n in sorted(texts)) + note
