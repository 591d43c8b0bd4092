"""Time, as milliseconds since the epoch and as the text that records carry."""

import time
from datetime import datetime
from functools import lru_cache

DAY_MS = 86_400_000


class Clock:
    """The wall clock, and the time since boot, which shows when the wall clock has been set."""

    def now(self) -> int:
        return int(time.time() * 1000)

    def uptime(self) -> int:
        # Unlike the monotonic clock, this one counts a suspend, so waking up is not a jump.
        return int(time.clock_gettime(time.CLOCK_BOOTTIME) * 1000)

    def offset(self) -> int:
        """The difference between the two clocks. It changes only when the wall clock is set."""
        return self.now() - self.uptime()


@lru_cache(maxsize=256)
def timestamp(ms: int) -> str:
    seconds, millis = divmod(ms, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{millis:03d}Z"


def optional_timestamp(ms: int | None) -> str | None:
    return None if ms is None else timestamp(ms)


def parse_timestamp(text: str | None) -> int | None:
    try:
        return int(datetime.fromisoformat(text or "").timestamp() * 1000)
    except (ValueError, OverflowError):
        return None


def file_stamp(ms: int) -> str:
    """A time that can be part of a file's name."""
    return timestamp(ms).replace("-", "").replace(":", "")


def milliseconds_sql(column: str) -> str:
    """SQL for the milliseconds in a timestamp column; NULL if it holds no time."""
    return f"CAST(round((julianday({column}) - 2440587.5) * {DAY_MS}) AS INTEGER)"
