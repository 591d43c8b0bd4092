"""The lock that allows one daemon per state folder. The kernel holds it, so it cannot go stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from minerctl import MinerdError
from minerd.host import folders


@contextmanager
def lock_state_folder(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            folders.make_folder(folder)
            folders.make_private(folder)
            # The folder itself is locked: a lock file could be deleted, and a second daemon start.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MinerdError(
                "already_running",
                f"minerd is already running on {folder}; stop it, or use another --state-dir. "
                "If its socket was deleted, `pgrep -af minerd` finds it",
            ) from None
        except OSError as error:
            raise MinerdError(
                "store_error",
                f"cannot use the state folder {folder} ({error.strerror}); put that right, "
                "or use another --state-dir",
            ) from None
        yield
