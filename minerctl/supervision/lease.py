"""The lease that a command runs under, and telling the daemon how the command ended."""

import time
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from minerctl import refs
from minerctl.errors import LeaseLost, MinerdError, NotFound, Overloaded, Unavailable
from minerctl.wire import Connection, Json, credentials

TRANSIENT_ERRORS = (Unavailable, Overloaded)
"""After one of these errors, the same call may succeed later."""
_PARAMS_SINCE_0_2 = ("exitCode", "note", "result", "noFault")


class Result(StrEnum):
    DONE = "done"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    LATER = "later"
    STOPPED = "stopped"
    PARKED = "parked"

    @property
    def is_failure(self) -> bool:
        return self in (Result.FAILED, Result.TIMED_OUT)


class Ending(NamedTuple):
    result: Result
    exit_code: int | None = None
    """The exit code as a shell reports it: 128 + N for signal N."""
    note: str | None = None
    excused_for: float | None = None
    """If this is set, no failure is counted, and the item is delayed by this many seconds."""


class Lease:
    """Our lease on a claim or an item, built from the reply that granted it."""

    def __init__(self, grant: Json) -> None:
        self._grant = grant
        self._is_item = "entry" in grant
        self.record = grant.get("entry") or grant["claim"]
        self._credentials = credentials(self.record)

    def variables(self, socket: str) -> dict[str, str]:
        identifier = self.record.get("identifier") or f"issue:{self.record['issueNumber']}"
        return {
            "MINERD_REPO": self.record["repoFullName"],
            "MINERD_ISSUE": str(refs.number_in(identifier, "issue:") or ""),
            "MINERD_IDENTIFIER": identifier,
            "MINERD_OWNER": self.record["owner"],
            "MINERD_LEASE_TOKEN": str(self.record["token"]),
            "MINERD_SOCKET": socket,
            "MINERD_PR": str(self._grant.get("prNumber") or ""),
            "MINERD_BRANCH": self._grant.get("branch") or "",
            "MINERD_HEAD_REPO": self._grant.get("headRepo") or "",
        }

    def renewing_call(self) -> tuple[str, Json]:
        return "queue.renew" if self._is_item else "claim.renew", self._credentials

    def closing_call(self, ending: Ending) -> tuple[str, Json]:
        if not self._is_item:
            return "claim.release", self._credentials
        if ending.result is Result.PARKED:
            return "queue.park", self._credentials | {"note": ending.note}
        details = {"exitCode": ending.exit_code, "note": ending.note}
        params = self._credentials | {
            name: value for name, value in details.items() if value is not None
        }
        if ending.result is Result.DONE:
            return "queue.done", params
        params["result"] = ending.result
        if ending.excused_for is not None:
            return "queue.release", {**params, "noFault": True, "delaySeconds": ending.excused_for}
        return "queue.release", params | {
            "backoff" if ending.result.is_failure else "noFault": True
        }

    def finish(
        self, daemon: Connection, ending: Ending, should_retry: Callable[[MinerdError], bool]
    ) -> Json:
        """Report the ending, and return the daemon's reply, or `{}` if the lease had ended.

        After a transient error, the call is repeated if `should_retry` says so.
        """
        interval, (method, params) = 0.05, self.closing_call(ending)
        if "since" not in self.record:  # The daemon is still version 0.1.0.
            params = {name: params[name] for name in params if name not in _PARAMS_SINCE_0_2}
        while True:
            try:
                return daemon.call(method, params)
            except (LeaseLost, NotFound) as error:
                if isinstance(error, LeaseLost) and not error.given_up:
                    raise
                return {}  # The command ended it, or so did an earlier call whose reply was lost.
            except TRANSIENT_ERRORS as error:
                if not should_retry(error):
                    raise
            time.sleep(interval := min(interval * 1.5, 1))
