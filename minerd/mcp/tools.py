"""The MCP tools. An agent sees each function's name, docstring, argument type and result type."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from minerctl import MinerdError, refs
from minerd.mcp import results
from minerd.mcp.client import DaemonClient
from minerd.mcp.leases import FinishResult, Item, Leases

LONGEST_WAIT = 45
"""Waits are cut to this many seconds, because some hosts give up on a tool after 60."""
_BRIEF_BYTES = 12_000
_ROWS_PER_PAGE = 1000


class Call(NamedTuple):
    daemon: DaemonClient
    leases: Leases
    request: str


class Tool(NamedTuple):
    run: Callable[[Call, Any], Awaitable[results.Result]]
    reads_only: bool
    is_idempotent: bool
    asks_github: bool


TOOLS: dict[str, Tool] = {}
Run = TypeVar("Run", bound=Callable[[Call, Any], Awaitable[results.Result]])


def tool(
    *, reads_only: bool = False, is_idempotent: bool = False, asks_github: bool = False
) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        TOOLS[run.__name__] = Tool(run, reads_only, is_idempotent or reads_only, asks_github)
        return run

    return register


class Arguments(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


Repo = Annotated[str | None, Meta(description="Only this repository, as owner/repo")]
Wait = Annotated[float, Meta(ge=0, description=f"More than {LONGEST_WAIT} counts as that much")]


class OnIssue(Arguments):
    ref: Annotated[str, Meta(description="The issue: owner/repo#12, or its URL")]


class OnPull(Arguments):
    ref: Annotated[str, Meta(description="The pull request: owner/repo#34, or its URL")]


class Claim(OnIssue):
    note: Annotated[str | None, Meta(description="What you are about to do")] = None


class TakeNext(Arguments):
    repo: Repo = None
    wait_seconds: Wait = 0


class Finish(OnIssue):
    token: Annotated[int, Meta(description="From `claim` or `take_next`")]
    result: FinishResult
    note: Annotated[str | None, Meta(description="Why, for whoever comes next")] = None


class Status(Arguments):
    repo: Repo = None


class Brief(OnIssue):
    max_bytes: Annotated[int, Meta(ge=400, description="Raise it if the brief was cut")] = (
        _BRIEF_BYTES
    )


class Add(OnIssue):
    priority: Annotated[float, Meta(ge=0, description="The highest is served first")] = 0
    if_new: Annotated[bool, Meta(description="Leave it as it is if it was ever queued")] = False


class Poll(OnPull):
    wait_seconds: Wait = 0


class Watch(OnPull):
    issue: Annotated[int | None, Meta(description="The number of the issue that it solves")] = None


def _numbered(ref: str) -> tuple[str, int]:
    item = Item.parse(ref)
    return (item.repo, item.number) if item.number else refs.parse_ref(ref)


@tool()
async def claim(call: Call, given: Claim) -> results.Claimed:
    """Call this before you start on a particular GitHub issue, so that no other agent works on it
    too. If it is refused, leave that issue alone. Keep the token for `finish`. The claim needs no
    renewal, and ends with your session."""
    repo, number = _numbered(given.ref)
    item, entry = Item(repo, f"issue:{number}"), None
    with suppress(MinerdError):  # The title is optional, so the claim goes ahead without it.
        entry = (await call.daemon.call("show", item.params))["entry"]
    lease = await call.leases.attempt()
    if lease is None or not item.is_named_by(lease):
        params = {"repoFullName": repo, "issueNumber": number, "note": given.note}
        lease = (await call.leases.acquire(call.request, "claim", **params))["claim"]
    return results.Claimed(str(item), lease["token"], results.issue(item, entry).title)


@tool()
async def take_next(call: Call, given: TakeNext) -> results.Taken:
    """Call this when you need work and no issue was named. It gives you the best queued issue,
    already claimed; then call `brief`, and in the end `finish` with the token. With nothing to
    take, `ref` is null and `reason` says why; `waitSeconds` waits for something to come."""
    if own := await call.leases.attempt():
        return results.taken({"entry": own})
    if call.leases.is_in_attempt:
        return results.Taken(
            None, None, reason="attempt_over", detail="your work is over; stop now"
        )
    wait = min(given.wait_seconds, LONGEST_WAIT)
    return results.taken(
        await call.leases.acquire(
            call.request, "queue.next", repoFullName=given.repo, waitSeconds=wait
        )
    )


@tool(is_idempotent=True)
async def finish(call: Call, given: Finish) -> results.Issue:
    """Call this when you stop working on an issue from `claim` or `take_next`. `done`: the work is
    complete. `release`: you failed, and another agent may try. `later`: something passing is in the
    way, such as a rate limit; it is no failure, and a taken issue returns in a minute. `park`: it
    needs a person; say why in `note`."""
    item = Item.parse(given.ref)
    return results.issue(
        item, await call.leases.finish(item, given.token, given.result, given.note)
    )


@tool(reads_only=True)
async def status(call: Call, given: Status) -> results.Status:
    """Call this for an overview: what needs a person, who holds what, what is next, and the pull
    requests in most trouble. The counts are whole and the lists are only their first few; narrow
    them with `repo`, or use `show` for one issue."""
    params = {"repoFullName": given.repo, "limit": _ROWS_PER_PAGE}
    page = await call.daemon.call("status", params)
    rows = page["rows"]
    while page.get("more"):
        page = await call.daemon.call("status", params, after=page["cursor"])
        rows += page["rows"]
    return results.status(page, rows)


@tool(reads_only=True)
async def show(call: Call, given: OnIssue) -> results.Story:
    """Call this to learn where one issue stands: whether it is queued or held and by whom, its
    latest attempts, and its pull requests."""
    item = Item.parse(given.ref)
    return results.story(item, await call.daemon.call("show", item.params))


@tool(reads_only=True, asks_github=True)
async def brief(call: Call, given: Brief) -> results.Brief:
    """Call this before you work on an issue. It says what to do and what came before: the issue,
    earlier attempts, and its pull request's failures and reviews."""
    reply = await call.daemon.call("brief", Item.parse(given.ref).params, maxBytes=given.max_bytes)
    return results.Brief(reply["text"])


@tool(is_idempotent=True)
async def add(call: Call, given: Add) -> results.Issue:
    """Call this to queue an existing GitHub issue for an agent to take later. It does not claim it.
    One that was queued before gets this priority, and is queued again even if done or parked."""
    item = Item.parse(given.ref)
    reply = await call.daemon.call(
        "queue.add", item.params, priority=given.priority, ifNew=given.if_new
    )
    return results.issue(item, reply["entry"])


@tool(asks_github=True)
async def poll(call: Call, given: Poll) -> results.Pull:
    """Call this after you push, to learn whether a pull request's CI passed, which checks failed
    and whom it waits on. It asks GitHub now and records the verdict. `waitSeconds` waits for CI to
    settle; call again if that runs out."""
    repo, number = _numbered(given.ref)
    wait = min(given.wait_seconds, LONGEST_WAIT)
    reply = await call.daemon.call("poll", repoFullName=repo, prNumber=number, waitSeconds=wait)
    return results.pull({**reply["payload"], "repoFullName": repo})


@tool(is_idempotent=True, asks_github=True)
async def watch(call: Call, given: Watch) -> results.Pull:
    """Call this once you have opened a pull request, so that it is followed after you have gone.
    Give `issue`, and the merge will finish that issue."""
    repo, number = _numbered(given.ref)
    reply = await call.daemon.call(
        "watch.add", repoFullName=repo, prNumber=number, issueNumber=given.issue
    )
    return results.pull(reply["rows"][0])
