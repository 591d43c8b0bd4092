"""What `minerd work` was asked to do."""

from typing import NamedTuple

from minerctl.wire import Json
from minerd.fleet import prompt
from minerd.fleet.adapter import Adapter
from minerd.fleet.sandbox import Sandbox

_SPARE_FINISHES = 3
"""This many issues more than a fleet has jobs may be finished in a row with no PR in sight."""


class WorkspaceOptions(NamedTuple):
    root: str
    clone_url: str | None
    setup: str | None


class Publishing(NamedTuple):
    verify: str | None
    fork: str | None
    """`OWNER` or `OWNER/NAME`."""
    draft: bool
    base: str | None

    def fork_of(self, repo: str) -> str | None:
        if self.fork is None or "/" in self.fork:
            return self.fork
        return f"{self.fork}/{repo.partition('/')[2]}"


class Options(NamedTuple):
    argv: list[str]
    """The command, or with an adapter only the user's further flags for its program."""
    adapter: type[Adapter] | None
    instructions: str | None
    """What comes before the brief. It is None if the command gets no brief."""
    workspaces: WorkspaceOptions | None
    publishing: Publishing | None
    sandbox: Sandbox | None
    has_checks: bool
    """Whether the fleet checks, before each launch, that the work could be delivered."""
    expects_pull: bool
    """Whether the agent is to open the pull request itself, which the fleet then looks for."""
    issues: list[Json]
    """The items of `--issue`. If there are any, no others are taken."""
    socket: str
    jobs: int
    repo: str | None
    max_time: float
    max_silence: float | None
    max_launches: int
    max_cost: float | None
    max_issue_cost: float | None
    max_tokens: int | None
    rest: float
    until_empty: bool
    drain_after: float | None

    @property
    def keeps_runner(self) -> bool:
        """Whether the command is the runner's child. Otherwise the runner becomes the command."""
        return bool(self.adapter or self.publishing or self.expects_pull)

    @property
    def scope(self) -> Json:
        return {"repoFullName": self.repo} if self.repo else {}

    def prompt_for(self, workspace_notes: list[str], brief: str) -> str:
        """The text is empty for a command that gets no brief."""
        if self.instructions is None:
            return ""
        escapes = bool(self.adapter and self.adapter.expands_at_words)
        return prompt.compose(self.instructions, workspace_notes, brief, escapes)

    def take_params(self, is_probe: bool) -> Json:
        """The parameters of `queue.next` that say which items this fleet may launch."""
        launch = {
            "agent": self.adapter and self.adapter.program,
            "probe": is_probe,
            "restSeconds": self.rest,
            "maxLaunches": self.max_launches,
            "maxCostUsd": self.max_cost,
            "maxIssueCostUsd": self.max_issue_cost,
            "maxTokens": self.max_tokens,
            "maxWithoutPr": self.jobs + _SPARE_FINISHES,
        }
        only = {"items": self.issues} if self.issues else {}
        return {**self.scope, **only, "leastTried": is_probe, "launch": launch}
