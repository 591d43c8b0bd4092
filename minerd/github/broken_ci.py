"""Which of a pull request's checks fail for a reason that no pull request can mend."""

import re
from collections import defaultdict
from urllib.parse import quote

from msgspec import Struct, field

from minerd.github.checks import CountedCheck, counted_checks
from minerd.github.failures import WORKFLOW_URL, Annotation, Jobs
from minerd.github.fetch import Fetched, PollCache, PullFetch
from minerd.github.models import Head, Snapshot
from minerd.stores.events.facts import Breakage

_NOT_STARTED = re.compile(r"The job was not (started|acquired)\b")
_MAX_EXAMINED = 50


class _Branch(Struct):
    commit: Head = field(default_factory=lambda: Head(""))


def _age(counted: CountedCheck) -> tuple[str, int]:
    return counted.check.started_at or "", counted.run_id or 0


async def _base_checks(fetch: PullFetch, snapshot: Snapshot) -> list[CountedCheck]:
    base = snapshot.pull.base
    branch = await fetch.get(f"/branches/{quote(base.ref)}", _Branch) if base and base.ref else None
    if not branch or not branch.commit.sha:
        return []
    at_base = Snapshot(snapshot.pull, *await fetch.ci_at(branch.commit.sha), reviews=None)
    return counted_checks(at_base, ())[0]


def _fails_on_base(name: str, base: list[CountedCheck], failed_before: bool) -> bool:
    """A base that was red stays so until the check has finished on its new head."""
    finished = [counted.check for counted in base if counted.check.state != "pending"]
    if results := [check for check in finished if check.name == name]:
        # A run on the base is often cancelled only because a newer push replaced it.
        return any(
            check.state == "failure" and (failed_before or check.conclusion != "cancelled")
            for check in results
        )
    return failed_before and (not base or len(finished) < len(base))


async def _was_refused(fetch: PullFetch, snapshot: Snapshot, failed: CountedCheck) -> bool:
    """Whether GitHub refused to start this job, or every failed job of this workflow."""
    if run := next((run for run in snapshot.check_runs or () if run.id == failed.run_id), None):
        if not (run.app and run.app.slug == "github-actions") or run.output.annotations_count == 0:
            return False
        notes = await fetch.items(f"/check-runs/{run.id}/annotations", list[Annotation])
        return any(_NOT_STARTED.match(note.message or "") for note in notes or ())
    if snapshot.check_runs is None and (url := WORKFLOW_URL.search(failed.check.details_url or "")):
        jobs = await fetch.items(f"/actions/runs/{url[1]}/jobs", Jobs)
        return {job.steps == [] for job in jobs or () if job.conclusion == "failure"} == {True}
    return False


class BrokenCi:
    def __init__(self) -> None:
        self._passed: dict[str, dict[str, tuple[str, int]]] = defaultdict(dict)
        """For each repository and check, its newest pass on any commit. A pass that is newer than
        a refusal shows that GitHub starts jobs again."""

    def note_passes(self, repo: str, checks: list[CountedCheck]) -> None:
        passed = self._passed[repo.lower()]
        for counted in checks:
            if counted.check.conclusion == "success":
                name = counted.check.name
                passed[name] = max(_age(counted), passed.get(name, ("", 0)))

    async def examine(
        self, fetch: PullFetch, fetched: Fetched, checks: list[CountedCheck], before: PollCache
    ) -> None:
        """Fill in `broken` and `refused` in the cache that this poll leaves."""
        snapshot, cache = fetched.snapshot, fetched.cache
        failures = [counted for counted in checks if counted.check.state == "failure"]
        if not failures:
            return
        base = await _base_checks(fetch, snapshot)
        self.note_passes(fetch.repo, base)
        for failed in failures[:_MAX_EXAMINED]:
            name, run = failed.check.name, f"{failed.check.name} {_age(failed)}"
            refused = before.refused.get(run)
            if refused is None:
                refused = await _was_refused(fetch, snapshot, failed)
            newest_pass = self._passed[fetch.repo.lower()].get(name, ("", 0))
            cache.refused[run] = refused and newest_pass <= _age(failed)
            if cache.refused[run]:
                cache.broken[name] = Breakage.NOT_STARTED
            elif _fails_on_base(name, base, before.broken.get(name) is Breakage.BASE):
                cache.broken[name] = Breakage.BASE
