"""Every bound on what a client can make the daemon hold."""

from minerctl import MinerdError
from minerctl.wire import MAX_LINE_BYTES

LINE_BYTES = MAX_LINE_BYTES
BATCH_CALLS = 1000
BATCH_REPLY_BYTES = 8 * 1024 * 1024
NESTING = 64
NOTE_BYTES = 64 * 1024
CONNECTIONS = 1024
WAITS_PER_CONNECTION = 1024
WAITS = 4096
LARGE_REQUEST_BYTES = 16 * 1024
LARGE_REQUESTS = 16
"""How many requests longer than `LARGE_REQUEST_BYTES` are read at a time."""
BUFFERED_BYTES = 32 * 1024 * 1024
"""The total, over all connections, of unanswered requests and unread replies."""


def exceeded(detail: str) -> MinerdError:
    return MinerdError("limit_exceeded", detail)
