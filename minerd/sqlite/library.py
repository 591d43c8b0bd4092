"""The SQLite library that this Python was built with: what it needs, and its temporary files."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from minerd.host import folders

_OLDEST = (3, 32)


def version() -> str:
    return ".".join(map(str, sqlite3.sqlite_version_info))


def fault() -> str | None:
    """Why the stores cannot run on this SQLite, if they cannot."""
    remedy = "install minerd with a Python that has a newer one, such as uv's"
    if sqlite3.sqlite_version_info < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        return f"this Python has SQLite {version()}, and minerd needs {oldest} or later; {remedy}"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(":memory:")) as probe:
        probe.execute("SELECT json_valid('1')")
        return None
    return f"this Python's SQLite {version()} lacks the JSON functions; {remedy}"


def has_checkpoint_race() -> bool:
    release = sqlite3.sqlite_version_info
    backported = any(
        backport <= release < (3, backport[1] + 1) for backport in ((3, 50, 7), (3, 44, 6))
    )
    return release < (3, 51, 3) and not backported


def keep_scratch_files_in(folder: Path) -> None:
    """Keep a purge's temporary copy out of /var/tmp.

    The setting is global to the process, so this must run before any store is opened.
    """
    # Opening the store reports an unwritable folder, with a better message than we have here.
    with suppress(sqlite3.Error, OSError, UnicodeError), closing(sqlite3.connect(":memory:")) as db:
        folders.make_folder(folder)
        db.execute("PRAGMA temp_store_directory = '{}'".format(str(folder).replace("'", "''")))
