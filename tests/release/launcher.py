"""Runs the real daemon on a release's files: `python launcher.py [minerd's flags]`.

`CLOCK_OFFSET` moves its clock by that many seconds. With `KILL_AT=N`, it is killed just before its
Nth SQL statement that can change a file, counting from 0.
"""

import os
import re
import signal
import sqlite3
import time
from itertools import count

# SQLite reports a statement that it runs inside another one as a comment.
_CHANGES_NOTHING = re.compile(r"\s*(--|SELECT\b|BEGIN\b|SAVEPOINT\b)", re.IGNORECASE)


def move_clock(seconds):
    real_time = time.time
    time.time = lambda: real_time() + seconds


def kill_at(fatal_statement):
    statements, real_connect = count(), sqlite3.connect

    def trace(sql):
        if not _CHANGES_NOTHING.match(sql) and next(statements) == fatal_statement:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect(*args, **kwargs):
        connection = real_connect(*args, **kwargs)
        connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = connect


if __name__ == "__main__":
    move_clock(float(os.environ["CLOCK_OFFSET"]))
    if os.environ.get("KILL_AT"):
        kill_at(int(os.environ["KILL_AT"]))
    from minerd.cli import main

    raise SystemExit(main())
