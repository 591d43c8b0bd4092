"""Have release 0.3.0 write `0.3.0/workspaces.tar.gz`. Run this file in a copy of that release:

PYTHONPATH=. python PATH/TO/record_workspaces.py
"""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from minerd.fleet.workspaces.checkout import Checkout
from minerd.fleet.workspaces.mirror import Mirror, PullBranch
from minerd.fleet.workspaces.workspace import Workspace
from tests.support.daemon import REPO
from tests.support.origin import Origin

WORK = """
    echo committed > a.txt; git commit -qam mine
    echo stashed > a.txt; git stash -q
    echo uncommitted > new.txt; echo in the submodule > lib/version
"""


def record(root):
    os.environ |= {"HOME": str(root / "home"), "GIT_TEMPLATE_DIR": ""}
    origin, library = Origin(root), Origin(root, "acme/library")
    library.commit("main", {"version": "1"})
    origin.commit("main", {"a.txt": "a", "b.txt": "b"})
    origin.point_submodule("lib", library)
    origin.commit("fix", {}, on="main")

    def prepare(number, pull=None, script="true"):
        item = {"repoFullName": REPO, "apiBaseUrl": "https://api.github.com"}
        item["identifier"] = f"issue:{number}"
        workspace = Workspace.of(str(root / "workspaces"), item)
        workspace.lock()
        try:
            workspace.prepare(Mirror(workspace.path.parent, item, origin.template), pull, 0)
            if not workspace.is_set_up:
                subprocess.run(["touch", "-d@1700000000", workspace.path / "made"], check=True)
                workspace.mark_set_up()
            subprocess.run(["sh", "-ec", script], cwd=workspace.path, check=True)
        finally:
            workspace.unlock()

    prepare(1, script=WORK)
    prepare(2, PullBranch("fix", REPO))
    origin.commit("fix", {"b.txt": "theirs"})
    with patch.object(Checkout, "finish_switch", side_effect=KeyboardInterrupt):  # noqa: SIM117
        with suppress(KeyboardInterrupt):
            prepare(2, PullBranch("fix", REPO))
    for file in root.rglob("*"):
        if file.is_file() and bytes(root) in (content := file.read_bytes()):
            file.write_bytes(content.replace(bytes(root), b"@ROOT@"))
    archive = Path(__file__).parent / "0.3.0/workspaces.tar.gz"
    archive.parent.mkdir(exist_ok=True)
    subprocess.run(["tar", "--numeric-owner", "-czf", archive, "origins", "workspaces"], cwd=root)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
