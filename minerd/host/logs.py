"""Log lines for a terminal or for journald."""

import logging
import os
import sys

from minerctl.errors import printable
from minerd.host.clock import timestamp

_SYSLOG_PRIORITY = {logging.INFO: 6, logging.WARNING: 4}
_SYSLOG_ERROR = 3


class _Formatter(logging.Formatter):
    def __init__(self, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        lines = [record.getMessage()]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        if self._journal:  # journald adds the time itself, and reads the level from this prefix.
            prefix = f"<{_SYSLOG_PRIORITY.get(record.levelno, _SYSLOG_ERROR)}>"
        else:
            prefix = f"{timestamp(int(record.created * 1000))} {record.levelname.lower()}: "
        return "\n".join(prefix + printable(line) for line in lines)


def configure() -> None:
    status = os.fstat(sys.stderr.fileno())
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Formatter(os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}")
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("minerd").setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk under the log is no reason for a traceback.
