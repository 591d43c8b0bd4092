"""Which reviews and comments an agent has to answer. Pure functions only.

Most people run agents under their own login. So a reply or a plain comment by our login is the
agent's if it can have been written during an attempt, and otherwise it is the owner's. A review or
a new thread is the owner's in either case, since losing one costs more than a needless round.
"""

from typing import NamedTuple

from minerd.stores.events.facts import Words, WordsKind
from minerd.stores.queue.followed import Cause, CauseKind, Followed
from minerd.tracking import holds
from minerd.tracking.situation import Link, Situation

_CAUSE_OF = {
    WordsKind.REQUEST: CauseKind.REVIEW,
    WordsKind.REVIEW: CauseKind.COMMENT,
    WordsKind.THREAD: CauseKind.THREAD,
    WordsKind.COMMENT: CauseKind.COMMENT,
}
_HEARD_FROM_BOTS = (WordsKind.REQUEST, WordsKind.THREAD)


def cause_of(words: Words) -> Cause:
    return Cause(_CAUSE_OF[words.kind], words.id, words.author.login)


def _command_of(words: Words) -> Cause:
    return Cause(CauseKind.COMMAND, words.id, words.author.login)


def is_from_an_attempt(record: Followed, words: Words) -> bool:
    return any(
        start <= words.latest and (end is None or words.earliest <= end)
        for start, end in record.attempts
    )


class Conversation(NamedTuple):
    """The words on one pull request, or on the issue itself if there is no `link`."""

    record: Followed
    situation: Situation
    link: Link | None = None

    @property
    def _words(self) -> list[Words]:
        if self.link is None:
            return self.record.details.comments
        return (self.link.facts and self.link.facts.words) or []

    def _is_agents(self, words: Words) -> bool:
        voices, record = self.situation.voices, self.record
        if words.kind is WordsKind.REQUEST:
            return False  # Nobody can request changes on their own pull request.
        if not voices.is_us(words.author):
            if self._is_by_pull_author(words):
                return True
            if voices.me is not None:  # While our login is unknown, anybody may be us.
                return False
        # Nothing is known of attempts from before the issue was followed.
        if self._is_fleets(words) or words.earliest < record.since:
            return True
        return not words.opens_review and is_from_an_attempt(record, words)

    def _is_by_pull_author(self, words: Words) -> bool:
        return bool(self.link and self.link.facts and words.author.login == self.link.facts.author)

    def _is_fleets(self, words: Words) -> bool:
        """Whether a fleet posted these words. Anybody can copy the marker, so the author counts."""
        is_ours = self.situation.voices.is_us(words.author) or self._is_by_pull_author(words)
        return words.is_marked and is_ours

    def _is_by_maintainer(self, words: Words) -> bool:
        """Whether the author's words count, and the author is a person and no trusted bot."""
        voices, author = self.situation.voices, words.author
        is_bot = author.is_bot or (voices.is_trusted(author) and not author.can_push)
        return voices.counts(author) and not is_bot

    def heard(self) -> list[Words]:
        """Return the words that count, of whatever age. Of a thread, only the last are given."""
        counts = self.situation.voices.counts
        by_subject = {
            words.thread or (words.kind, words.id): words
            for words in self._words
            if counts(words.author)
            if words.kind in _HEARD_FROM_BOTS or self._is_by_maintainer(words)
            if not self._is_agents(words)
        }
        return list(by_subject.values())

    def behind(self, causes: list[Cause]) -> dict[Cause, Words]:
        """Return the words of each of these causes, if they are still here or on the issue."""
        by_id = {words.id: words for words in self._words + self.record.details.comments}
        return {c: by_id[c.id] for c in causes if c.kind.is_words and c.id in by_id}

    def commenters_since(self, at: int) -> list[str]:
        """Return the people who have written since then, whether or not their words count."""
        return [
            words.author.login or "somebody"
            for words in self._words
            if words.latest >= at and not (words.author.is_bot or self._is_agents(words))
        ]

    def untrusted_bots(self) -> list[str]:
        """Return the bots whose open threads or requests for changes would count if trusted."""
        counts = self.situation.voices.counts
        return sorted(
            {
                words.author.login
                for words in self._words
                if words.author.is_bot and words.kind in _HEARD_FROM_BOTS
                if not (counts(words.author) or self._is_agents(words))
            }
        )

    def is_answered(self, words: Words) -> bool:
        """Whether a push, or a reply by the agent in the same place, has answered these words."""
        if words.answered or words.kind is WordsKind.REQUEST:
            return words.answered
        return any(
            reply.thread == words.thread and reply.latest > words.latest and self._is_agents(reply)
            for reply in self._words
        )

    def _began_at(self) -> int:
        """Return the time from which words count. For a link that tracking made, that is when the
        issue was first followed, so that a review written before we found the link is not lost.
        """
        if self.link is None:
            return self.record.since
        linked_at = self.link.watch.linked_at or 0
        found = {pull.number for pull in holds.opened_by_us(self.situation) if not pull.elsewhere}
        return min(linked_at, self.record.since) if self.link.number in found else linked_at

    def _is_new(self, words: Words, cause: Cause) -> bool:
        """Whether these words still stand: no attempt that was shown them has ended `done`."""
        record, situation = self.record, self.situation
        if cause.key in record.handled_causes:
            return False
        if record.round and cause in record.round.causes:
            return True
        is_command = cause.kind is CauseKind.COMMAND
        if words.latest < record.since and (is_command or self.is_answered(words)):
            return False  # They may have had a round before the repository was last untracked.
        shown_until = record.shown_until.get(self.link.number if self.link else situation.number, 0)
        if words.author.is_bot and shown_until < situation.track.edition:
            shown_until = 0  # The bot may not have been trusted then, and so was not quoted.
        return words.latest >= max(self._began_at(), record.heard_from, shown_until)

    def new(self) -> list[Words]:
        return [words for words in self.heard() if self._is_new(words, cause_of(words))]

    def new_with_issue(self) -> list[Words]:
        """Return the new words on this pull request and on its issue."""
        return self.new() + self._replace(link=None).new()

    def causes(self) -> list[Cause]:
        """Return the new words that call for a round."""
        wants_comments = self.situation.track.comments
        return [
            cause_of(words)
            for words in self.new()
            if (wants_comments or words.kind is not WordsKind.COMMENT)
            if _command_of(words).key not in self.record.handled_causes
        ]

    def commands(self) -> dict[Cause, Words]:
        """Return the new `/agent` comments. They count even if written during an attempt."""
        track, voices = self.situation.track, self.situation.voices
        found = {
            _command_of(words): words
            for words in self._words
            if words.is_command and self._is_by_maintainer(words) and not self._is_fleets(words)
            if voices.is_us(words.author) or not track.contributor
        }
        return {cause: words for cause, words in found.items() if self._is_new(words, cause)}
