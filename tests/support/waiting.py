import time
from pathlib import Path

TIMEOUT = 30


def until(condition, patience=TIMEOUT):
    """Call `condition` until it gives a true value, and return that value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def text_of(path):
    """A file's text, once a whole line is there."""
    until(lambda: path.exists() and path.read_text().endswith("\n"))
    return path.read_text().strip()
