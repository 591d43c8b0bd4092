"""What reaches stdout and stderr: one JSON object under `--json`, or text."""

import io
import json
import os
import sys
from collections.abc import Iterator

from minerctl.errors import MinerdError, printable
from minerctl.wire import Json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TextIO


def prepare() -> None:
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may be plain ASCII.


def flush_each_line() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def json_line(result: Json) -> str:
    return json.dumps({"ok": True, **result})


def print_failure(error: Exception, as_json: bool) -> None:
    if isinstance(error, OSError):
        error = MinerdError("io_error", f"{error.strerror or error}; put that right and try again")
    elif not isinstance(error, MinerdError):
        what = f"minerctl could not make sense of a reply ({type(error).__name__})"
        error = MinerdError("internal_error", f"{what}; if you have upgraded, restart the daemon")
    line = json.dumps({"ok": False, "error": str(error)}) + "\n" if as_json else ""
    if not (write_quietly(sys.stdout, line) and as_json):
        warn(str(error))


def warn(text: str) -> None:
    write_quietly(sys.stderr, printable(text) + "\n")


def write_quietly(stream: "TextIO | None", text: str) -> bool:
    """Return whether the text was written. A full or closed stream must not raise."""
    if stream is None:
        return False
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Python flushes again at exit, and a second failure would change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return False
    return True


def print_pages(pages: Iterator[Json], key: str) -> None:
    """Print one JSON object, whose list `key` has the records of every page."""
    page = next(pages)
    if not page.get("more"):
        print(json_line(page))
        return
    import gzip
    import shutil
    import tempfile

    # The pages are gathered in a file, so that memory stays flat and a failure prints no partial
    # object. The file is compressed, because a large one stalls the daemon's commits on that disk.
    with tempfile.TemporaryFile() as file:
        with gzip.open(file, "wt", compresslevel=1) as spool:
            spool.write(f'{{"ok": true, "{key}": {json.dumps(page.pop(key))[:-1]}')
            for page in pages:
                if records := page.pop(key):
                    spool.write(f", {json.dumps(records)[1:-1]}")
            spool.write(f"], {json.dumps(page)[1:]}\n")
        file.seek(0)
        with gzip.open(file, "rt") as spool:
            shutil.copyfileobj(spool, sys.stdout)
