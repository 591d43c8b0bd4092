"""What `minerd work` was asked to do."""

from typing import NamedTuple

from minerctl.wire import Json
from minerd.fleet.adapter import Adapter

_SPARE_FINISHES = 3
"""This many issues more than a fleet has jobs may be finished in a row with no PR in sight."""


class WorkspaceOptions(NamedTuple):
    root: str
    clone_url: str | None
    setup: str | None


class Options(NamedTuple):
    argv: list[str]
    """The command, or with an adapter only the user's further flags for its program."""
    adapter: type[Adapter] | None
    instructions: str | None
    """What comes before the brief. It is None if the command gets no brief."""
    workspaces: WorkspaceOptions | None
    socket: str
    jobs: int
    repo: str | None
    max_time: float
    max_silence: float | None
    max_launches: int
    max_cost: float | None
    max_tokens: int | None
    rest: float
    until_empty: bool
    drain_after: float | None

    @property
    def scope(self) -> Json:
        return {"repoFullName": self.repo} if self.repo else {}

    def take_params(self, is_probe: bool) -> Json:
        """The parameters of `queue.next` that say which items this fleet may launch."""
        launch = {
            "agent": self.adapter and self.adapter.program,
            "probe": is_probe,
            "restSeconds": self.rest,
            "maxLaunches": self.max_launches,
            "maxCostUsd": self.max_cost,
            "maxTokens": self.max_tokens,
            "maxWithoutPr": self.jobs + _SPARE_FINISHES,
        }
        return {**self.scope, "leastTried": is_probe, "launch": launch}
