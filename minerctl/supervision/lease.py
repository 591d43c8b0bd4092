"""The lease that a command runs under, and telling the daemon how the command ended."""

from __future__ import annotations

import time
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from minerctl import refs
from minerctl.errors import LeaseLost, MinerdError, NotFound, Overloaded, Unavailable

if TYPE_CHECKING:
    from collections.abc import Callable

    from minerctl.wire import Connection, Json

PASSING_ERRORS = (Unavailable, Overloaded)
"""The same call may well succeed later."""
_SINCE_0_2 = ("exitCode", "note", "result", "noFault")


class Result(StrEnum):
    DONE = "done"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    LATER = "later"
    STOPPED = "stopped"

    @property
    def is_failure(self) -> bool:
        return self in (Result.FAILED, Result.TIMED_OUT)


class Ending(NamedTuple):
    result: Result
    exit_code: int | None = None
    """As a shell gives it: 128 + N for signal N."""
    note: str | None = None
    excused_for: float | None = None
    """If set, it is no fault of the item, which is only delayed by so many seconds."""


class Held:
    """A claim or an item that we hold, from the reply that gave it to us."""

    def __init__(self, taken: Json) -> None:
        self._taken = taken
        self._noun, subject = (
            ("queue", "identifier") if "entry" in taken else ("claim", "issueNumber")
        )
        self.record = record = taken.get("entry") or taken["claim"]
        self._key = {key: record[key] for key in ("repoFullName", "apiBaseUrl", subject, "token")}

    def variables(self, socket: str) -> dict[str, str]:
        identifier = self.record.get("identifier") or f"issue:{self.record['issueNumber']}"
        return {
            "MINERD_REPO": self.record["repoFullName"],
            "MINERD_ISSUE": str(refs.number_in(identifier, "issue:") or ""),
            "MINERD_IDENTIFIER": identifier,
            "MINERD_OWNER": self.record["owner"],
            "MINERD_LEASE_TOKEN": str(self.record["token"]),
            "MINERD_SOCKET": socket,
            "MINERD_PR": str(self._taken.get("prNumber") or ""),
            "MINERD_BRANCH": self._taken.get("branch") or "",
        }

    def loss(self, daemon: Connection) -> MinerdError | None:
        """Set only if the lease was taken away. An absent daemon takes nothing."""
        try:
            daemon.call(f"{self._noun}.renew", self._key)
        except MinerdError as error:
            if isinstance(error, LeaseLost) and not error.given_up:
                return error
        return None

    def closing_call(self, ending: Ending) -> tuple[str, Json]:
        if self._noun == "claim":
            return "claim.release", self._key
        details = {"exitCode": ending.exit_code, "note": ending.note}
        params = self._key | {name: value for name, value in details.items() if value is not None}
        if ending.result is Result.DONE:
            return "queue.done", params
        params["result"] = ending.result
        if ending.excused_for is not None:
            return "queue.release", {**params, "noFault": True, "delaySeconds": ending.excused_for}
        return "queue.release", params | {
            "backoff" if ending.result.is_failure else "noFault": True
        }

    def finish(
        self, daemon: Connection, ending: Ending, is_patient: Callable[[MinerdError], bool]
    ) -> Json:
        """The daemon's reply, or nothing if the lease had ended. Tries while `is_patient`."""
        interval, (method, params) = 0.05, self.closing_call(ending)
        if "since" not in self.record:  # A daemon of 0.1.0, not yet restarted after an upgrade.
            params = {name: params[name] for name in params if name not in _SINCE_0_2}
        while True:
            try:
                return daemon.call(method, params)
            except (LeaseLost, NotFound) as error:
                if isinstance(error, LeaseLost) and not error.given_up:
                    raise
                return {}  # The command, or a try whose reply was lost, has ended it already.
            except PASSING_ERRORS as error:
                if not is_patient(error):
                    raise
            time.sleep(interval := min(interval * 1.5, 1))
