"""Finds changes in a long watch list without GraphQL, from each repository's recent pull requests.

Polling a thousand pull requests in rotation takes at least twenty minutes of quota, while one
request lists those that were updated last. The list only brings polls forward.
"""

from contextlib import suppress

import anyio
from msgspec import Struct

from minerd.github.client import GitHub
from minerd.github.decoding import decode
from minerd.github.errors import GitHubError
from minerd.github.models import Head
from minerd.github.slots import Priority
from minerd.pulls.schedule import Schedule
from minerd.pulls.scheduler import Job, Scheduler
from minerd.stores.events.watches import Pr

_QUERY = "state=all&sort=updated&direction=desc&per_page=50"


class _Listed(Struct):
    number: int
    head: Head
    updated_at: str | None = None


class RecentPulls:
    def __init__(self, github: GitHub, schedule: Schedule, scheduler: Scheduler) -> None:
        self._github = github
        self._schedule = schedule
        self._scheduler = scheduler
        self._etags: dict[str, str | None] = {}
        self._newest: dict[str, str] = {}
        """For each repository, the latest time of an update that its list has shown."""
        scheduler.serve(Job.PULL_LIST, self._read)

    async def _read(self, job: Job, repos: list[str]) -> None:
        (repo,) = repos
        if repo not in self._schedule.crowded_repos:
            return
        self._scheduler.set_due(job, repo, anyio.current_time() + self._scheduler.interval)
        if self._github.last_token.value is None:
            return  # Without a token, the quota is too small to spend on lists.
        with suppress(GitHubError):  # The polls will hit the same error, and report it.
            url = f"{self._github.api_url}/repos/{repo}/pulls?{_QUERY}"
            reply = await self._github.session(Priority.URGENT).get(url, self._etags.get(repo))
            if reply.body is not None:
                self._poll_changed(repo, decode(reply.body, list[_Listed]))
                self._etags[repo] = reply.etag

    def _poll_changed(self, repo: str, listed: list[_Listed]) -> None:
        newest = max((pull.updated_at or "" for pull in listed), default="")
        known_until, self._newest[repo] = self._newest.get(repo, newest), newest
        for pull in listed:
            entry = self._schedule.entries.get(Pr(repo, pull.number))
            if entry is None or entry.facts is None:
                continue
            if (pull.updated_at or "") > known_until or pull.head.sha != entry.facts.head:
                self._schedule.poll_soon(entry)
