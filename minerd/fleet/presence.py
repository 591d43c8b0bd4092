"""Keeping the daemon told what a fleet is doing, for `minerctl status`."""

import os
from typing import Any

from minerctl.supervision.held import PASSING_ERRORS
from minerctl.wire import Connection
from minerd.fleet.rest import Rest
from minerd.fleet.supervisor import Plan

_RETRY_SECONDS = 1


class Presence:
    """Calls only when something has changed."""

    def __init__(self, plan: Plan, name: str) -> None:
        self.daemon = Connection(plan.socket, timeout=2)
        self.retry_at: float | None = None
        self._fleet = {**plan.scope, "name": name, "pid": os.getpid(), "jobs": plan.jobs}
        self._told: object = None

    def tell(self, state: str, rest: Rest, now: float) -> None:
        """Raises only what trying again would not mend."""
        news = (state, rest.since, rest.next_try)
        if news == self._told or now < (self.retry_at or 0):
            return
        params: dict[str, Any] = {**self._fleet, "state": state}
        if state == "resting" and rest.since is not None:
            params.update(restingSeconds=now - rest.since, detail=rest.cause)
            if rest.next_try is not None:
                params["nextTrySeconds"] = max(rest.next_try - now, 0)
        self._told, self.retry_at = news, None
        try:
            self.daemon.call("fleet.report", params)
        except PASSING_ERRORS:
            self._told, self.retry_at = None, now + _RETRY_SECONDS
