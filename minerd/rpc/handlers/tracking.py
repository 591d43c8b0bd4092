"""`track.add`, `track.list` and `track.remove`."""

import re
from typing import Annotated

from msgspec import Meta

from minerd.rpc.handlers.queue import Priority
from minerd.rpc.params import Name, Number, Params, plain_name, repo_name
from minerd.rpc.registry import method
from minerd.settings import Settings
from minerd.stores.queue.tracks import Track
from minerd.stores.records import Record
from minerd.tracking.service import Tracking, TrackView

_LOGIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}(\[bot\])?")
Label = Annotated[str, Meta(max_length=100)]


class UntrackParams(Params, kw_only=True):
    repo_full_name: Name
    dry_run: bool = False

    def __post_init__(self) -> None:
        self.repo_full_name = repo_name(self.repo_full_name)


class TrackParams(UntrackParams, kw_only=True):
    labels: Annotated[list[Label], Meta(max_length=20)] = []  # noqa: RUF012
    assignee: Name | None = None
    priority: Priority = 0
    follow_ups: Annotated[int, Meta(ge=0, le=1000)] = 3
    trust: Annotated[list[Name], Meta(max_length=50)] = []  # noqa: RUF012
    comments: bool = False
    contributor: bool = False
    max_open: Number | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        labels = [plain_name("labels", label) for label in self.labels]
        if any("," in label for label in labels):
            raise ValueError(
                "labels: GitHub cannot list a label that holds a comma; "
                "for several labels, give --label once for each"
            )
        self.labels = list({label.lower(): label for label in labels}.values())
        if self.assignee is not None:
            given, self.assignee = self.assignee, self.assignee.strip().removeprefix("@")
            # GitHub's list takes `none` for no assignee, and `gh` takes `@me` for the user.
            if not _LOGIN.fullmatch(self.assignee) or given.strip().lower() in ("none", "@me"):
                raise ValueError("assignee: give one GitHub login, such as octocat")
        bots = [login.strip().removeprefix("@") for login in self.trust]
        if not all(map(_LOGIN.fullmatch, bots)):
            raise ValueError(
                "trust: give a bot's login, such as coderabbitai[bot]; "
                "for several bots, give --trust once for each"
            )
        self.trust = list({login.lower(): login for login in bots}.values())


class Tracked(Record):
    track: TrackView | None


class Tracks(Record):
    tracks: list[TrackView]


@method("track.add")
async def add(tracking: Tracking, settings: Settings, params: TrackParams) -> Tracked:
    """Follow a repository's issues, and queue those that match. It replaces an earlier track."""
    track = Track(
        repo=params.repo_full_name,
        url=settings.github_api_url,
        labels=params.labels,
        assignee=params.assignee,
        priority=params.priority,
        follow_ups=params.follow_ups,
        trust=tuple(params.trust),
        comments=params.comments,
        contributor=params.contributor,
        max_open=params.max_open,
    )
    return Tracked(await tracking.add(track, params.dry_run))


@method("track.list")
async def listed(tracking: Tracking, params: Params) -> Tracks:
    """The tracked repositories, and what cannot be known of each."""
    return Tracks(await tracking.listed())


@method("track.remove")
async def remove(tracking: Tracking, params: UntrackParams) -> Tracked:
    """Stop following a repository. Its items stay. The track is null if there was none."""
    return Tracked(await tracking.remove(params.repo_full_name, params.dry_run))
