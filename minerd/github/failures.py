"""The output of a failed check: its summary, its annotations and its job's log."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote, urljoin, urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from minerd.github.best_effort import BestEffortFetch
from minerd.github.errors import Unreachable
from minerd.github.models import App
from minerd.settings import is_loopback
from minerd.stores.events.facts import Failure

if TYPE_CHECKING:
    import httpx2

LOG_BYTES = 16 * 1024 * 1024
_START_BYTES = LOG_BYTES // 4
"""A longer log is read as this much of its start, and the rest from its end."""
_MAX_REDIRECTS = 5
WORKFLOW_URL = re.compile(r"/actions/runs/([0-9]{1,20})$")
_ACTIONS = "github-actions"


class Annotation(Struct):
    path: str = ""
    start_line: int | None = None
    annotation_level: str | None = None
    title: str | None = None
    message: str | None = None


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    annotations_count: int | None = None


class _Run(Struct):
    id: int
    app: App | None = None
    output: _Output = msgspec.field(default_factory=_Output)


class _Runs(Struct):
    items: list[_Run] = msgspec.field(name="check_runs")


class _Status(Struct):
    context: str
    description: str | None = None


class _Statuses(Struct):
    items: list[_Status] = msgspec.field(name="statuses")


class _Step(Struct):
    """Only the number of a job's steps matters."""


class _Job(Struct):
    id: int
    name: str = "unnamed job"
    conclusion: str | None = None
    html_url: str | None = None
    steps: list[_Step] | None = None


class Jobs(Struct):
    items: list[_Job] = msgspec.field(name="jobs")


@dataclass
class Report:
    failure: Failure
    app: str | None = None
    summary: str = ""
    may_have_annotations: bool = True
    annotations: list[Annotation] = field(default_factory=list)

    @property
    def job(self) -> int | None:
        """The id of the job whose log can be read. Only GitHub Actions has logs."""
        return self.failure.run_id if self.app in (None, _ACTIONS) else None


async def reports(fetch: BestEffortFetch, head: str, failures: list[Failure]) -> list[Report]:
    """Return a report for each failure. A workflow is replaced by its failed jobs."""
    found: list[Report] = []
    known = {failure.run_id for failure in failures}
    for failure in failures:
        jobs = await _failed_jobs(fetch, failure) if failure.run_id is None else []
        found += [job for job in jobs if job.failure.run_id not in known] or [Report(failure)]
    commit = f"commits/{quote(head, safe='')}"
    if by_run := {r.failure.run_id: r for r in found if r.failure.run_id and not r.app}:
        with fetch.optional("the checks' summaries", share=0.25):
            async for run in fetch.items(f"{commit}/check-runs", _Runs):
                if report := by_run.get(run.id):
                    texts = run.output.title, run.output.summary, run.output.text
                    report.summary = "\n\n".join(filter(None, texts))
                    report.app = run.app.slug if run.app else None
                    report.may_have_annotations = run.output.annotations_count != 0
    if by_name := {r.failure.name: r for r in found if r.failure.run_id is None}:
        with fetch.optional("the statuses' descriptions", share=0.25):
            async for status in fetch.items(f"{commit}/status", _Statuses):
                if report := by_name.get(status.context):
                    report.summary = status.description or ""
    return found


async def _failed_jobs(fetch: BestEffortFetch, workflow: Failure) -> list[Report]:
    """List a workflow's failed jobs, which a poll misses if the token may not read checks."""
    jobs: list[Report] = []
    if run := WORKFLOW_URL.search(workflow.url or ""):
        with fetch.optional("a failed workflow's jobs", share=0.25):
            async for job in fetch.items(f"actions/runs/{run[1]}/jobs", Jobs):
                if job.conclusion in ("failure", "timed_out"):
                    failure = replace(workflow, name=job.name, url=job.html_url, run_id=job.id)
                    jobs.append(Report(failure, _ACTIONS))
    return jobs


async def read_annotations(fetch: BestEffortFetch, report: Report) -> None:
    if report.failure.run_id is not None and report.may_have_annotations:
        path = f"check-runs/{report.failure.run_id}/annotations"
        async for annotation in fetch.items(path, list[Annotation]):
            report.annotations.append(annotation)


def may_follow(url: str, api_url: str) -> bool:
    """Allow https, and plain http only if both the API and the target are on loopback."""
    target, api = urlsplit(url), urlsplit(api_url)
    local = all(is_loopback(parts.hostname or "") for parts in (target, api))
    return bool(target.hostname) and (
        target.scheme == "https" or (target.scheme == "http" and local)
    )


async def read_log(fetch: BestEffortFetch, job: int) -> tuple[bytes, bool]:
    """Return a job's log and whether it is complete. Only the API gets the token."""
    import httpx2

    url = fetch.url(f"actions/jobs/{job}/logs")
    try:
        for _ in range(_MAX_REDIRECTS):
            response, body = await fetch.session.request(url, {})
            if not response.has_redirect_location:
                return body[-LOG_BYTES:], len(body) <= LOG_BYTES
            url = urljoin(url, response.headers["location"])
            # A renamed repository sends us elsewhere in the API first.
            if response.status_code != 301 or not url.startswith(f"{fetch.github.api_url}/"):
                break
        return await _download(fetch, url)
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        # The error's text may quote the signed URL, which gives access to the log.
        raise Unreachable(f"the log's host could not be read ({type(error).__name__})") from None


async def _download(fetch: BestEffortFetch, url: str) -> tuple[bytes, bool]:
    http = fetch.github.connection.http()
    plain = {"Accept": "*/*", "Accept-Encoding": "identity"}
    for _ in range(_MAX_REDIRECTS):
        if not may_follow(url, fetch.github.api_url):
            raise Unreachable("the log is at an address that is not https, which was not followed")
        async with http.stream("GET", url, headers=plain) as response:
            if response.has_redirect_location:
                url = urljoin(url, response.headers["location"])
                continue
            if response.status_code != 200:
                raise Unreachable(f"the log's host answered {response.status_code}")
            length = int(response.headers.get("content-length", 0))
            if length <= LOG_BYTES or response.headers.get("accept-ranges") != "bytes":
                log = await _read_up_to(response, LOG_BYTES + 1)
                return log[:LOG_BYTES], len(log) <= LOG_BYTES
            start = await _read_up_to(response, _START_BYTES)
        rest = LOG_BYTES - _START_BYTES
        ranged = plain | {"Range": f"bytes={length - rest}-"}
        async with http.stream("GET", url, headers=ranged) as response:
            end = await _read_up_to(response, rest) if response.status_code == 206 else b""
        return start[: start.rfind(b"\n") + 1] + end[end.find(b"\n") + 1 :], False
    raise Unreachable("the log's host redirects in a loop")


async def _read_up_to(response: "httpx2.Response", limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk[: limit - len(body)]
        if len(body) == limit:
            break
    return bytes(body)
