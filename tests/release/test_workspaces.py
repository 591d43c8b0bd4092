"""The workspaces that release 0.3.0 wrote open whole. `record_workspaces.py` made them."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from minerd.fleet.workspaces.mirror import PullBranch
from tests.support.daemon import REPO
from tests.support.origin import Origin
from tests.support.workspaces import Attempts

FIX = PullBranch("fix", REPO)


@pytest.fixture
def origin(root):
    archive = Path(__file__).parent / "0.3.0/workspaces.tar.gz"
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive], cwd=root, check=True)
    for file in root.rglob("*"):
        if file.is_file() and b"@ROOT@" in (content := file.read_bytes()):
            file.write_bytes(content.replace(b"@ROOT@", bytes(root)))
    return SimpleNamespace(template=Origin(root, "acme/another").template)


@pytest.mark.parametrize("sandboxed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_workspace_keeps_its_branch_its_setup_and_its_work(root, origin, sandboxed):
    attempts = Attempts(root, origin, sandboxed=sandboxed)
    place, work = attempts.place, "2 uncommitted files, 1 unpushed commit, 1 stash"
    assert attempts.remove() == work
    assert attempts.prepare() == f"An earlier attempt left {work} here. Look at that first."
    with attempts.locked() as workspace:
        assert workspace.is_set_up != sandboxed  # The sandbox has another home to set up.
        assert workspace.branch == workspace.remote_branch == "issue-1"
    texts = attempts.shell("cat a.txt new.txt lib/version; git show stash:a.txt").splitlines()
    assert attempts.place == place
    assert texts == ["committed", "uncommitted", "in the submodule", "stashed"]
    if sandboxed:
        assert attempts.shell("find . -type f -links +1") == ""


def test_an_interrupted_switch_is_decided_afresh(root, origin):
    attempts = Attempts(root, origin, "issue:2")
    assert "earlier attempt" not in attempts.prepare(FIX)
    assert attempts.shell("cat b.txt") == "theirs"
    assert attempts.remove() is None
    assert (attempts.restore() / "lib/version").read_text() == "1"


def test_a_commit_made_after_an_interrupted_switch_stays(root, origin):
    attempts = Attempts(root, origin, "issue:2")
    attempts.shell("echo mine > a.txt; git commit -qam mine")
    place = attempts.place
    assert attempts.remove() == "1 unpushed commit"
    assert "Bring the two together" in attempts.prepare(FIX) and attempts.place == place
