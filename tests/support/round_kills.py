"""Runs the real daemon so that it dies during a round: `python round_kills.py minerd [flags]`.

The file `die-after` names one of `STEPS`. The daemon kills itself after that step, before its
commit.
"""

import os
import signal
import sys
from pathlib import Path

from minerd import cli
from minerd.stores.events import watches
from minerd.stores.queue import transitions
from minerd.tracking import rounds

STEPS = {
    "queueing": (transitions, "set_issue_state"),
    "linking": (watches, "watch"),
    "requeueing": (transitions, "put_ahead"),
    "ending": (rounds, "handled_with"),
    "parking": (transitions, "park_queued"),
}


def _arm(step, module, name):
    original, switch = getattr(module, name), Path("die-after")

    def patched(*args, **kwargs):
        result = original(*args, **kwargs)
        if switch.exists() and switch.read_text() == step:
            switch.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(module, name, patched)


if __name__ == "__main__":
    for step, place in STEPS.items():
        _arm(step, *place)
    del sys.argv[1]
    raise SystemExit(cli.main())
