"""The causes for which an attempt ends, and what follows from each.

`minerd.fleet.ending` finds an attempt's cause, and the daemon stores it. Rests, bounds, needs and
tracking then read this one table.
"""

from enum import StrEnum


class Trouble(StrEnum):
    """Whose trouble an ending is, which decides what has to wait."""

    NOBODY = "nobody"
    ITEM = "item"
    REPOSITORY = "repository"
    PROVIDER = "provider"
    """The model's provider, GitHub, or whatever else every item needs. The fleet rests."""


class EndCause(StrEnum):
    result: str
    """The result that the attempt gets."""
    trouble: Trouble
    keeps_session: bool
    """Whether a retry resumes the agent's session even if there is no pull request."""

    def __new__(cls, name: str, result: str, trouble: Trouble, keeps_session: bool) -> "EndCause":
        cause = str.__new__(cls, name)
        cause._value_ = name
        cause.result, cause.trouble, cause.keeps_session = result, trouble, keeps_session
        return cause

    # The brief: GitHub cannot be asked for the issue's text, or does not have the issue.
    NO_BRIEF = "no_brief", "later", Trouble.PROVIDER, True
    NO_ISSUE = "no_issue", "later", Trouble.ITEM, True

    # The workspace, the setup and the checks.
    CLONE = "clone", "later", Trouble.REPOSITORY, True
    FETCH = "fetch", "later", Trouble.REPOSITORY, True
    WORKSPACE = "workspace", "failed", Trouble.ITEM, True
    NEEDS_SANDBOX = "needs_sandbox", "parked", Trouble.ITEM, True
    SETUP = "setup", "failed", Trouble.ITEM, True
    CHECK = "check", "later", Trouble.REPOSITORY, True

    # The agent, or a plain command.
    FINISHED = "finished", "done", Trouble.NOBODY, True
    NO_PR = "no_pr", "done", Trouble.NOBODY, True
    QUESTION = "question", "parked", Trouble.NOBODY, True
    STOPPED = "stopped", "stopped", Trouble.NOBODY, True
    FAILED = "failed", "failed", Trouble.ITEM, False
    TIMED_OUT = "timed_out", "timed_out", Trouble.ITEM, False
    ISSUE_COST = "issue_cost", "parked", Trouble.ITEM, True
    BUDGET = "budget", "later", Trouble.NOBODY, True
    ASKED_FOR_LATER = "asked_for_later", "later", Trouble.PROVIDER, True
    USAGE_LIMIT = "usage_limit", "later", Trouble.PROVIDER, True
    LOGIN = "login", "later", Trouble.PROVIDER, True
    MODEL_OUTAGE = "model_outage", "later", Trouble.PROVIDER, True

    # Verifying and publishing.
    UNCOMMITTED = "uncommitted", "failed", Trouble.ITEM, True
    VERIFY = "verify", "failed", Trouble.ITEM, True
    DIVERGED = "diverged", "failed", Trouble.ITEM, True
    REFUSED = "refused", "parked", Trouble.ITEM, True
    PUBLISH_OUTAGE = "publish_outage", "later", Trouble.REPOSITORY, True
