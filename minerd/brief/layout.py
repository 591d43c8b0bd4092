"""Sharing a number of bytes among the pieces of a text, so that each says what it lost.

A piece has a `size`, and a `least` below which it is not worth showing. Given any room from
`least` up, `fit` gives whole paragraphs that take no more.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from minerd.brief.excerpt import Digest
from minerd.brief.quoting import counted, end_of, fence_for, size, start_of, visible_lines

_LEAST_QUOTED = 400
_LEAST_LOGGED = 480
"""Enough for the longest line of a digest, between two gaps."""


class Piece(Protocol):
    size: int
    least: int

    def fit(self, room: int) -> str: ...


class Paragraph:
    """Our own words, given whole or not at all."""

    def __init__(self, text: str) -> None:
        self._text = f"{text}\n\n"
        self.size = self.least = size(self._text)

    def fit(self, room: int) -> str:
        return self._text


def _fenced(source: str, fence: str, text: str) -> str:
    return f"{source}:\n{fence}\n{text}\n{fence}\n\n"


class Quotation:
    """`source` names the author. What is too long loses its middle."""

    def __init__(self, source: str, text: str) -> None:
        self._source, self._text = source, visible_lines(text)
        self._fence = fence_for(self._text)
        self.size = size(_fenced(source, self._fence, self._text))
        self._frame = size(self._cut("", "", size(self._text)))
        self.least = min(self.size, self._frame + _LEAST_QUOTED)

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


class LogExcerpt:
    def __init__(self, source: str, digest: Digest, most: int) -> None:
        self._source, self._digest = source, digest
        self._fence = fence_for("\n".join(line.text for line in digest.lines))
        self._frame = size(_fenced(source, self._fence, ""))
        self.size = self._frame + size(digest.excerpt(max(most, _LEAST_LOGGED)))
        self.least = min(self.size, self._frame + _LEAST_LOGGED)

    def fit(self, room: int) -> str:
        text = self._digest.excerpt(min(room, self.size) - self._frame)
        return _fenced(self._source, self._fence, text)


class Member(NamedTuple):
    piece: Piece
    noun: str
    """What it is called if it is left out. One that begins with "the" is not counted."""
    rank: float = 0
    """The highest are left out first, and of equals the last."""
    weight: int = 1


def _left_out(members: Iterable[Member]) -> str:
    nouns = Counter(member.noun for member in members)
    names = [noun if noun.startswith("the ") else counted(n, noun) for noun, n in nouns.items()]
    return f"Cut for room: {', '.join(names)}.\n\n" if names else ""


class Group:
    """A head, and members that share what it leaves, by weight. None gets more than it needs.

    It is worth showing only with its `keeps` first members by rank, and those ranked below zero.
    """

    def __init__(self, head: str, members: Iterable[Member], keeps: int = 1) -> None:
        self._head, self._members = f"{head}\n\n", list(members)
        self._by_rank = sorted(range(len(self._members)), key=lambda n: self._members[n].rank)
        self._note_size = size(_left_out(self._members))
        pieces = [self._members[n].piece for n in self._by_rank]
        self.size = size(self._head) + sum(piece.size for piece in pieces)
        self._all_least = sum(piece.least for piece in pieces)
        keeps += sum(member.rank < 0 for member in self._members)
        some = self._note_size + sum(piece.least for piece in pieces[:keeps])
        self.least = size(self._head) + min(self._all_least, some)

    def fit(self, room: int) -> str:
        members, spare = self._members, room - size(self._head)
        if spare < self._all_least:
            spare -= self._note_size
        kept = []
        for n in self._by_rank:
            if members[n].piece.least > spare:
                break
            spare -= members[n].piece.least
            kept.append(n)

        def hunger(n: int) -> float:
            return (members[n].piece.size - members[n].piece.least) / members[n].weight

        # The least hungry go first, so that what they leave goes to the others.
        texts, weights = {}, sum(members[n].weight for n in kept)
        for n in sorted(kept, key=hunger):
            piece, weight = members[n].piece, members[n].weight
            texts[n] = piece.fit(piece.least + spare * weight // weights)
            spare -= size(texts[n]) - piece.least
            weights -= weight
        note = _left_out(member for n, member in enumerate(members) if n not in texts)
        return self._head + "".join(texts[n] for n in sorted(texts)) + note
