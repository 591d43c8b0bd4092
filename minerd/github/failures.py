"""What a failed check has to say: its summary, its annotations, and its job's log."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote, urljoin, urlsplit

import msgspec
from msgspec import Struct

from minerd.github.errand import Errand
from minerd.github.errors import Unreachable
from minerd.github.models import App
from minerd.settings import is_loopback
from minerd.stores.events.facts import Failure

if TYPE_CHECKING:
    import httpx2

LOG_BYTES = 16 * 1024 * 1024
_START_BYTES = LOG_BYTES // 4
"""Of a longer log, this much of its start is read, and the rest from its end."""
_MOST_REDIRECTS = 5
_WORKFLOW_URL = re.compile(r"/actions/runs/([0-9]{1,20})$")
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
    check_runs: list[_Run]


class _Status(Struct):
    context: str
    description: str | None = None


class _Statuses(Struct):
    statuses: list[_Status]


class _Job(Struct):
    id: int
    name: str = "unnamed job"
    conclusion: str | None = None
    html_url: str | None = None


class _Jobs(Struct):
    jobs: list[_Job]


@dataclass
class Report:
    failure: Failure
    app: str | None = None
    summary: str = ""
    may_have_annotations: bool = True
    annotations: list[Annotation] = field(default_factory=list)

    @property
    def job(self) -> int | None:
        """Only a job of GitHub Actions has a log."""
        return self.failure.run_id if self.app in (None, _ACTIONS) else None


async def reports(errand: Errand, head: str, failures: list[Failure]) -> list[Report]:
    """With their summaries. A workflow gives way to those of its jobs that failed."""
    found: list[Report] = []
    known = {failure.run_id for failure in failures}
    for failure in failures:
        jobs = await _failed_jobs(errand, failure) if failure.run_id is None else []
        found += [job for job in jobs if job.failure.run_id not in known] or [Report(failure)]
    commit = f"commits/{quote(head, safe='')}"
    if runs := {one.failure.run_id: one for one in found if one.failure.run_id and not one.app}:
        with errand.trying("the checks' summaries", share=0.25):
            async for page in errand.pages(f"{commit}/check-runs", _Runs):
                for run in page.check_runs:
                    if report := runs.get(run.id):
                        said = run.output.title, run.output.summary, run.output.text
                        report.summary = "\n\n".join(filter(None, said))
                        report.app = run.app.slug if run.app else None
                        report.may_have_annotations = run.output.annotations_count != 0
    if posted := {one.failure.name: one for one in found if one.failure.run_id is None}:
        with errand.trying("the statuses' descriptions", share=0.25):
            async for statuses in errand.pages(f"{commit}/status", _Statuses):
                for status in statuses.statuses:
                    if report := posted.get(status.context):
                        report.summary = status.description or ""
    return found


async def _failed_jobs(errand: Errand, workflow: Failure) -> list[Report]:
    """A fine-grained token may not read checks, so a poll has seen only their workflow."""
    jobs: list[Report] = []
    if run := _WORKFLOW_URL.search(workflow.url or ""):
        with errand.trying("a failed workflow's jobs", share=0.25):
            async for page in errand.pages(f"actions/runs/{run[1]}/jobs", _Jobs):
                for job in page.jobs:
                    if job.conclusion in ("failure", "timed_out"):
                        own = {"name": job.name, "url": job.html_url, "run_id": job.id}
                        jobs.append(Report(msgspec.structs.replace(workflow, **own), _ACTIONS))
    return jobs


async def read_annotations(errand: Errand, report: Report) -> None:
    if report.failure.run_id is not None and report.may_have_annotations:
        path = f"check-runs/{report.failure.run_id}/annotations"
        async for page in errand.pages(path, list[Annotation]):
            report.annotations += page


def may_follow(url: str, api_url: str) -> bool:
    """Plain http is for a GitHub on this machine, which no other can send us to."""
    target, api = urlsplit(url), urlsplit(api_url)
    local = all(is_loopback(parts.hostname or "") for parts in (target, api))
    return bool(target.hostname) and (
        target.scheme == "https" or (target.scheme == "http" and local)
    )


async def read_log(errand: Errand, job: int) -> tuple[bytes, bool]:
    """Also whether it is whole. The token goes only to the API, which says where the log is."""
    import httpx2

    url = errand.url(f"actions/jobs/{job}/logs")
    try:
        for _ in range(_MOST_REDIRECTS):
            response, body = await errand.session.request(url, {})
            if not response.has_redirect_location:
                return body[-LOG_BYTES:], len(body) <= LOG_BYTES
            url = urljoin(url, response.headers["location"])
            # A renamed repository sends us elsewhere in the API first.
            if response.status_code != 301 or not url.startswith(f"{errand.github.api_url}/"):
                break
        return await _download(errand, url)
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        # Its text may quote the URL, whose signature is a key to the log.
        raise Unreachable(f"the log's host could not be read ({type(error).__name__})") from None


async def _download(errand: Errand, url: str) -> tuple[bytes, bool]:
    http = errand.github.connection.http()
    plain = {"Accept": "*/*", "Accept-Encoding": "identity"}
    for _ in range(_MOST_REDIRECTS):
        if not may_follow(url, errand.github.api_url):
            raise Unreachable("the log is at an address that is not https, which was not followed")
        async with http.stream("GET", url, headers=plain) as response:
            if response.has_redirect_location:
                url = urljoin(url, response.headers["location"])
                continue
            if response.status_code != 200:
                raise Unreachable(f"the log's host answered {response.status_code}")
            length = int(response.headers.get("content-length", 0))
            if length <= LOG_BYTES or response.headers.get("accept-ranges") != "bytes":
                log = await _at_most(response, LOG_BYTES + 1)
                return log[:LOG_BYTES], len(log) <= LOG_BYTES
            start = await _at_most(response, _START_BYTES)
        rest = LOG_BYTES - _START_BYTES
        ranged = plain | {"Range": f"bytes={length - rest}-"}
        async with http.stream("GET", url, headers=ranged) as response:
            end = await _at_most(response, rest) if response.status_code == 206 else b""
        return start[: start.rfind(b"\n") + 1] + end[end.find(b"\n") + 1 :], False
    raise Unreachable("the log's host redirects in a loop")


async def _at_most(response: "httpx2.Response", most: int) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk[: most - len(body)]
        if len(body) == most:
            break
    return bytes(body)
