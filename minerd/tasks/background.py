"""Keeping background work going, whatever fails."""

import logging
from collections.abc import Awaitable, Callable

import anyio

from minerctl import MinerdError

log = logging.getLogger(__name__)


class FailureLog:
    """Logs a failure once, however often it repeats, and says when it is over."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._last: str | None = None

    def failed(self, error: Exception) -> None:
        if str(error) != self._last:
            self._last = str(error)
            trace = None if isinstance(error, MinerdError) else error
            log.warning("%s: %s", self._subject, error, exc_info=trace)

    def succeeded(self) -> None:
        if self._last is not None:
            self._last = None
            log.info("%s works again", self._subject)


async def repeat(subject: str, step: Callable[[], Awaitable[None]], retry_after: float = 1) -> None:
    """Run `step` for ever. A failure is logged and retried, and never stops the daemon."""
    failures = FailureLog(subject)
    while True:
        try:
            await step()
        except Exception as error:
            failures.failed(error)
            await anyio.sleep(retry_after)
        else:
            failures.succeeded()
