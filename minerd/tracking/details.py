"""Reading what a snapshot leaves out: an issue's comments, its blockers, and who edited it."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from minerd.github import graphql, words
from minerd.github.authors import Permissions, PushAccess, Voices
from minerd.github.client import Session
from minerd.github.errors import GitHubError, ListTooLong, Refused
from minerd.github.graphql import Query, Shape
from minerd.github.models import Gist, Signed, User
from minerd.github.pages import PageReader
from minerd.github.rules import is_unreadable
from minerd.github.threads import Actor
from minerd.host.clock import parse_timestamp
from minerd.stores.events.facts import Words
from minerd.stores.queue.followed import Followed, IssueDetails, IssueSnapshot, IssueText
from minerd.stores.queue.tracks import Track

_MAX_PAGES = 10
_MAX_BLOCKERS = 20


class _Blocker(Struct):
    number: int
    state: str = "open"
    repository_url: str | None = None


class _Label(Struct):
    name: str


class _Event(Struct):
    event: str
    actor: User | None = None
    created_at: str | None = None
    label: _Label | None = None


class _Edit(Shape):
    editor: Actor | None = None
    last_edited_at: str | None = None


class _Repository(Shape):
    issue: _Edit | None = None


class _Data(Shape):
    repository: _Repository | None = None


_LAST_EDIT = Query(
    """query LastEdit($owner: String!, $name: String!, $number: Int!) {
      repository(owner: $owner, name: $name) {
        issue(number: $number) { lastEditedAt editor { login kind: __typename } }
      }
    }""",
    _Data,
)


class DetailsFetch:
    def __init__(
        self, session: Session, permissions: Permissions, track: Track, number: int
    ) -> None:
        self._session = session
        self._permissions = permissions
        self._track = track
        self._number = number
        self._reader = PageReader(session, cached={})
        self._url = f"{session.github.api_url}/repos/{track.repo}/issues/{number}"

    async def read(self, record: Followed, snapshot: IssueSnapshot) -> IssueDetails:
        voices, details = Voices(snapshot.me, self._track.trust), IssueDetails(snapshot.version)
        if snapshot.comment_count:
            details.comments = words.carried_over(
                await self._comments(record.since), record.details.comments, absent_at=0
            )
        if snapshot.blockers:
            details.blocked_by += await self._open_issues("dependencies/blocked_by")
        if snapshot.open_sub_issues:
            details.blocked_by += await self._open_issues("sub_issues")
        approved = record.approved_text
        if approved is not None and approved != snapshot.text:
            is_vouched = await self._is_vouched(voices, approved, snapshot)
            details.vouched_text = snapshot.text if is_vouched else None
        return details

    async def _list(self, path: str, shape: type[Any]) -> list[Any]:
        """Return as much of one of the issue's lists as can be read."""
        found = []
        try:
            async for entry in self._reader.items(f"{self._url}/{path}", shape, _MAX_PAGES):
                found.append(entry)
        except ListTooLong:
            pass
        except Refused as error:
            if not is_unreadable(error):
                raise
        return found

    async def _comments(self, since: int) -> list[Words]:
        comments = await self._list("comments", list[Gist])
        found = await words.on_issue(self._permissions, self._session, self._track.repo, comments)
        return [entry for entry in found if entry.latest >= since]

    async def _open_issues(self, path: str) -> list[str]:
        named = [
            f"{(blocker.repository_url or self._track.repo).split('/repos/')[-1]}#{blocker.number}"
            for blocker in await self._list(path, list[_Blocker])
            if blocker.state == "open"
        ]
        return named[:_MAX_BLOCKERS]

    async def _is_vouched(
        self, voices: Voices, approved: IssueText, snapshot: IssueSnapshot
    ) -> bool:
        """Whether somebody who can push made each change to the text, or labelled it afterwards.

        Only an issue's author and those who can push may edit it. A bot's edit vouches for nothing,
        since it can follow the author's.
        """
        issue, _ = await self._reader.page(self._url, Signed)
        access = PushAccess()
        await access.look_up(self._permissions, self._session, self._track.repo, [issue])
        if voices.counts(access.author_of(issue)):
            return True

        def is_maintainer(user: User | None) -> bool:
            return bool(user and user.login and user.login != issue.login and user.type != "Bot")

        events: list[_Event] = await self._list("events", list[_Event])
        edits = []
        if snapshot.title != approved.title:
            renamings = [event for event in events if event.event == "renamed"]
            edits.append(renamings[-1] if renamings else _Event("renamed"))
        if snapshot.body_digest != approved.body_digest:
            edits.append(await self._last_edit())
        labels = {label.lower() for label in self._track.labels}
        labelled_at = max(
            (
                parse_timestamp(event.created_at) or 0
                for event in events
                if event.event == "labeled" and event.label and event.label.name.lower() in labels
                if is_maintainer(event.actor)
            ),
            default=-1,
        )
        return all(
            is_maintainer(edit.actor)
            or labelled_at >= (parse_timestamp(edit.created_at) or snapshot.updated_at)
            for edit in edits
        )

    async def _last_edit(self) -> _Event:
        """Only GraphQL says who changed an issue's text, and when."""
        owner, _, name = self._track.repo.partition("/")
        if graphql.is_available(self._session.github, self._session.priority):
            with suppress(GitHubError):
                variables = {"owner": owner, "name": name, "number": self._number}
                data, _ = await _LAST_EDIT.send(self._session, variables)
                if (edit := data.repository and data.repository.issue) and edit.editor:
                    editor = User(login=edit.editor.rest_login, type=edit.editor.kind)
                    return _Event("edited", editor, edit.last_edited_at)
        return _Event("edited")
