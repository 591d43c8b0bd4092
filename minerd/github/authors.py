"""Whose words count. Rounds and briefs both decide by `Voices.counts`, and nothing else."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from minerd.github.client import Session
from minerd.github.decoding import decode
from minerd.github.errors import Refused
from minerd.github.models import INSIDERS, STRANGERS, Signed, is_command
from minerd.github.rules import is_unreadable
from minerd.stores.events.facts import Author
from minerd.stores.queue.followed import folded_login

_MAX_LOOKUPS = 20
_PERMISSION_MAX_AGE_MS = 10 * 60_000


class Voices(NamedTuple):
    me: str | None = None
    """The token's login, folded."""
    trusted: tuple[str, ...] = ()
    """The logins that a track trusts."""

    def is_us(self, author: Author) -> bool:
        return folded_login(author.login) == self.me

    def is_trusted(self, author: Author) -> bool:
        """A bot may be named without `[bot]`, but naming a bot never trusts a user."""
        login = author.login.lower()
        return any(login in (name.lower(), f"{name.lower()}[bot]") for name in self.trusted)

    def counts(self, author: Author) -> bool:
        can_push = author.can_push and not author.is_bot
        return can_push or self.is_us(author) or self.is_trusted(author)


class _Permission(Struct):
    permission: str


class _Answer(NamedTuple):
    can_push: bool | None
    at: int


class Permissions:
    """GitHub's recent answers on who can push, shared so that a poll and a brief agree."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], _Answer] = {}

    async def can_push(self, session: Session, repo: str, login: str) -> bool | None:
        """Return None if GitHub does not say. It tells only a token that can push itself."""
        github, key = session.github, (repo.lower(), login.lower())
        now = github.clock.now()
        self._answers = {
            asked: answer
            for asked, answer in self._answers.items()
            if 0 <= now - answer.at < _PERMISSION_MAX_AGE_MS
        }
        if answer := self._answers.get(key):
            return answer.can_push
        url = f"{github.api_url}/repos/{repo}/collaborators/{login}/permission"
        try:
            reply = decode((await session.get(url)).body or b"", _Permission)
            can_push = reply.permission in ("admin", "maintain", "write")
        except Refused as error:
            if not is_unreadable(error):
                raise
            can_push = None
        self._answers[key] = _Answer(can_push, now)
        return can_push


def _lookup_rank(text: Signed) -> tuple[bool, bool]:
    """Lookups are limited, so an author who seems a stranger goes last, unless giving an order."""
    is_bystander = text.author_association in STRANGERS and not is_command(text.body or "")
    return text.author_association not in INSIDERS, is_bystander


class PushAccess:
    """Who can push, for one reading. An answer from GitHub overrides `author_association`."""

    def __init__(self, known: dict[str, bool] | None = None) -> None:
        self.known = dict(known or {})

    def author_of(self, text: Signed) -> Author:
        can_push = self.known.get(text.login, text.author_association in INSIDERS)
        return Author(text.login, text.by_bot, can_push=bool(text.login) and can_push)

    async def look_up(
        self, permissions: Permissions, session: Session, repo: str, texts: Iterable[Signed]
    ) -> None:
        """Ask about the first authors whose association leaves their access in doubt.

        A `MEMBER` may have read access only, and a private member may even read as `NONE`.
        """
        doubtful = [
            text
            for text in texts
            if text.login.replace("-", "").replace("_", "").isalnum()
            and text.login not in self.known
            and text.author_association != "OWNER"
        ]
        if not doubtful or (await session.github.token(session.priority)).value is None:
            return
        doubtful.sort(key=_lookup_rank)
        for login in list(dict.fromkeys(text.login for text in doubtful))[:_MAX_LOOKUPS]:
            if (can_push := await permissions.can_push(session, repo, login)) is not None:
                self.known[login] = can_push
