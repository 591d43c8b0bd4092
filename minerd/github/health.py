"""How the connection to GitHub is doing, for `doctor`, `status` and the metrics."""

from typing import NamedTuple

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.errors import BadToken, Misconfigured, VersionRetired
from minerd.github.quota import RESERVE, Resource
from minerd.github.slots import Priority

_DOCTOR_SECONDS = 5


class Observation(NamedTuple):
    name: str
    ok: bool
    detail: str
    warning: bool = False


class Figures(NamedTuple):
    replies: dict[str, int]
    """The number of requests made, by HTTP status."""
    remaining: dict[str, int]
    limit: dict[str, int]
    """`remaining` and `limit` are by resource, for the current token, where GitHub has
    sent them.
    """
    busy_seconds: float
    """The response time of the last minute's requests."""


def figures(github: GitHub) -> Figures:
    known = {str(name): budget for name, budget in github.account.budgets.items()}
    return Figures(
        dict(github.replies),
        {name: budget.remaining for name, budget in known.items() if budget.remaining is not None},
        {name: budget.limit for name, budget in known.items() if budget.limit is not None},
        github.slots.busy_seconds(),
    )


def notices(github: GitHub, watching: bool) -> list[str]:
    messages = []
    if watching and (throttle := github.account.budgets[Resource.CORE].throttle()):
        messages.append(f"watching is {throttle}")
    if outage := github.outage:
        # With nothing watched, nothing will ever show that a passing outage is over.
        lasting = isinstance(outage.error, BadToken | Misconfigured | VersionRetired)
        if watching or lasting:
            messages.append(f"requests to GitHub fail: {outage.error.detail}")
    return messages + ([github.tokens.warning] if github.tokens.warning else [])


async def examine(github: GitHub) -> list[Observation]:
    """Test the token and the connection. This costs no quota, and sends nothing without a token."""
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
        observations = [Observation("token", True, detail, warning=True)]
        if github.outage and isinstance(github.outage.error, Misconfigured | VersionRetired):
            observations.append(Observation("connection", False, github.outage.error.detail))
        return observations
    source = Observation("token", True, warning or f"from {token.source}", bool(warning))
    reason = "GitHub did not say; it may have no limit, or be slow to answer"
    try:
        with anyio.move_on_after(_DOCTOR_SECONDS):
            await github.session(Priority.PERSON).get(f"{github.api_url}/rate_limit")
    except BadToken as error:
        return [Observation("token", False, error.detail)]
    except (Misconfigured, VersionRetired) as error:
        return [source, Observation("connection", False, error.detail)]
    except MinerdError as error:
        reason = error.detail
    core = github.account.budgets[Resource.CORE]
    if core.remaining is None or not core.limit:
        return [source, Observation("quota", True, f"unknown: {reason}", warning=True)]
    low = core.remaining <= core.limit * RESERVE
    note = "; background polling waits for the next hour" if low else ""
    detail = f"{core.remaining} of {core.limit} requests left this hour{note}"
    return [source, Observation("quota", True, detail, low)]
