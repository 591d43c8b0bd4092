"""How far GitHub's clock is ahead of ours, learnt from the `Date` header of its replies."""

from email.utils import parsedate_to_datetime

from minerd.host.clock import parse_timestamp

_REST_OF_A_SECOND = 999
"""GitHub gives whole seconds, so the true time may be this many milliseconds later."""


class Skew:
    """Each reply bounds the difference, and many replies narrow it. Times are milliseconds."""

    def __init__(self) -> None:
        self._bounds: tuple[int, int] | None = None

    def note(self, date: str, sent_at: int, received_at: int) -> None:
        try:
            theirs = int(parsedate_to_datetime(date).timestamp() * 1000)
        except (ValueError, OverflowError):
            return
        least, most = theirs - received_at, theirs + _REST_OF_A_SECOND - sent_at
        # Bounds that do not overlap mean that one of the clocks has moved.
        if self._bounds and least <= self._bounds[1] and self._bounds[0] <= most:
            least, most = max(least, self._bounds[0]), min(most, self._bounds[1])
        self._bounds = least, most

    def on_our_clock(self, timestamp: str | None, now: int) -> tuple[int, int]:
        """Return the earliest and the latest time that a past timestamp of GitHub's can mean."""
        least, most = self._bounds or (0, 0)
        theirs = parse_timestamp(timestamp)
        if theirs is None or theirs - most > now:
            return 0, now
        rounding = 0 if theirs % 1000 else _REST_OF_A_SECOND
        return theirs - most, min(theirs + rounding - least, now)
