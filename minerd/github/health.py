"""How the connection to GitHub is doing, for `doctor`, `status` and the metrics."""

from typing import NamedTuple

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub, minutes
from minerd.github.errors import BadToken, Misconfigured, VersionRetired
from minerd.github.line import Priority
from minerd.github.quota import RESERVE, Resource

_DOCTOR_SECONDS = 5


class Observation(NamedTuple):
    name: str
    ok: bool
    detail: str
    warning: bool = False


class Figures(NamedTuple):
    replies: dict[str, int]
    """Requests made, by status."""
    remaining: dict[str, int]
    limit: dict[str, int]
    """Both by resource, for the token in use, as far as GitHub has said."""
    busy_seconds: float
    """The response time of the last minute's requests."""


def figures(github: GitHub) -> Figures:
    known = {str(name): allowance for name, allowance in github.account.of.items()}
    return Figures(
        dict(github.replies),
        {name: one.remaining for name, one in known.items() if one.remaining is not None},
        {name: one.limit for name, one in known.items() if one.limit is not None},
        github.line.busy_seconds(),
    )


def notices(github: GitHub, watching: bool) -> list[str]:
    found = []
    if watching and (held := github.account.of[Resource.CORE].why_held()):
        found.append(f"watching is paused for {minutes(held[0])}: {held[1]}")
    if trouble := github.trouble:
        # With nothing watched, nothing will ever show that a passing outage is over.
        lasting = isinstance(trouble.error, BadToken | Misconfigured | VersionRetired)
        if watching or lasting:
            found.append(f"requests to GitHub fail: {trouble.error.detail}")
    return found + ([github.tokens.warning] if github.tokens.warning else [])


async def examine(github: GitHub) -> list[Observation]:
    """Try the token and the connection. It costs no quota, and without a token nothing is sent."""
    try:
        token = await github.token()
    except MinerdError as error:
        return [Observation("token", False, error.detail)]
    warning = github.tokens.warning
    if token.value is None:
        detail = warning or (
            "none, so only public repositories can be polled, 60 requests an hour; "
            "set GH_TOKEN or GITHUB_TOKEN_FILE for the daemon, or run `gh auth login`"
        )
        found = [Observation("token", True, detail, warning=True)]
        if github.trouble and isinstance(github.trouble.error, Misconfigured | VersionRetired):
            found.append(Observation("connection", False, github.trouble.error.detail))
        return found
    source = Observation("token", True, warning or f"from {token.source}", bool(warning))
    trouble = "GitHub did not say; it may have no limit, or be slow to answer"
    try:
        with anyio.move_on_after(_DOCTOR_SECONDS):
            await github.session(Priority.PERSON).get(f"{github.api_url}/rate_limit")
    except BadToken as error:
        return [Observation("token", False, error.detail)]
    except (Misconfigured, VersionRetired) as error:
        return [source, Observation("connection", False, error.detail)]
    except MinerdError as error:
        trouble = error.detail
    core = github.account.of[Resource.CORE]
    if core.remaining is None or not core.limit:
        return [source, Observation("quota", True, f"unknown: {trouble}", warning=True)]
    low = core.remaining <= core.limit * RESERVE
    note = "; background polling waits for the next hour" if low else ""
    detail = f"{core.remaining} of {core.limit} requests left this hour{note}"
    return [source, Observation("quota", True, detail, low)]
