"""An earlier release's source, as a peer, where git can supply it."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

COMMITS = {"0.1.0": "7c92c47", "0.2.0": "277a719", "0.3.0": "40f5032"}


@cache
def source(version):
    """A folder to put on PYTHONPATH, or None."""
    if not shutil.which("git"):
        return None
    archive = subprocess.run(
        ["git", "archive", COMMITS[version], "minerd", "minerctl"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
    )
    if archive.returncode:
        return None
    folder = tempfile.mkdtemp(prefix="minerd-release-")
    atexit.register(shutil.rmtree, folder)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
