"""Waking tasks when something has changed."""

import anyio


class Wakeup:
    """A signal that any number of tasks can wait for.

    Call `next()` before reading the state and wait on the result after, to miss no change.
    """

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def next(self) -> anyio.Event:
        if self._event is None:
            self._event = anyio.Event()
        return self._event

    def fire(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None


class Debouncer:
    """Wakes one background task, once for all the triggers that come within `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._wakeup = Wakeup()
        self._triggered = False

    def trigger(self) -> None:
        self._triggered = True
        self._wakeup.fire()

    async def wait(self, timeout: float | None = None) -> bool:
        """Whether there was a trigger since the last wait, or is one within the timeout."""
        if not self._triggered:
            await wait_at_most(self._wakeup.next(), timeout)
        if self._triggered:
            await anyio.sleep(self._seconds)
        triggered, self._triggered = self._triggered, False
        return triggered


async def wait_at_most(event: anyio.Event, seconds: float | None) -> None:
    with anyio.move_on_after(seconds):
        await event.wait()
