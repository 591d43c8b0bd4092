"""Seeded walks over real repositories: no step of minerd's makes a text impossible to find."""

import random
import re
import subprocess
from contextlib import suppress
from itertools import count

import pytest

from minerd.fleet.workspaces.git import GitError
from minerd.fleet.workspaces.mirror import PullBranch
from tests.support.daemon import REPO
from tests.support.origin import Origin
from tests.support.workspaces import Attempts, killed_at

ROUNDS = 10
FILES = ("a", "b", "c", "new", "folder/new")
EDIT = "mkdir -p folder; echo $TEXT >> $FILE"
COMMIT = f"{EDIT}; git add -A; git commit -m change"
ACTIONS = {
    "edit": EDIT,
    "stage": f"{EDIT}; git add -A",
    "commit": COMMIT,
    "tag": f"{COMMIT}; git tag $TEXT; git reset --hard HEAD~",
    "stash": f"{EDIT}; git stash -u",
    "rebase": "git fetch; git rebase --autostash origin/main",
    "pause a rebase": f"{EDIT}; GIT_SEQUENCE_EDITOR='echo break >' git rebase -i --autostash HEAD",
    "abort": "git rebase --abort",
    "rename a file": "git mv $FILE moved-$TEXT",
    "rename the branch": "git branch -m branch-$TEXT",
    "detach": f"git switch --detach; {COMMIT}",
    "hide": f"git update-index --assume-unchanged $FILE; {EDIT}",
    "push": "git add -A; git commit -m change; git push --force origin HEAD:refs/heads/fix",
}
SETUPS = ("touch made", "echo setup > a", "git reset --hard; git clean -fd")
HISTORY = """
    git -c log.showRoot=true log --all --reflog -m -p $(cat .git/rebase-*/autostash)
    git grep --cached text-
"""


def pytest_generate_tests(metafunc):
    """These walks are slow, so there are half as many as `--walks` asks for."""
    metafunc.parametrize("seed", range(metafunc.config.getoption("walks") // 2))


class Walk:
    def __init__(self, root, seed):
        self._root, self._random = root, random.Random(seed)
        self._texts = (f"text-{number}" for number in count())
        self._origin = Origin(root)
        self._origin.commit("main", dict.fromkeys(FILES[:3], "first\n"))
        self._origin.commit("fix", {}, on="main")
        self._attempts = Attempts(root, self._origin)
        self._attempts.prepare()
        self.story = []

    def _run(self, script, folder):
        done = subprocess.run(script, shell=True, cwd=folder, capture_output=True)
        return done.stdout.decode(errors="replace")

    def findable(self):
        """The texts in a file, or in a commit that a ref or a reflog names, here or on GitHub."""
        folder = self._attempts.path.parent
        output = self._run("grep -rhs --exclude-dir=.git text- .", folder)
        output += self._run("git log --all -m -p", self._origin.path)
        for git_dir in (*folder.glob("issue-*/.git"), *folder.glob(".removed/*/.git")):
            output += self._run(HISTORY, git_dir.parent)
        return set(re.findall(r"text-\d+", output))

    def people_act(self):
        choose, text = self._random.choice, next(self._texts)
        if self._random.random() < 0.3:
            branch = choose(("main", "fix"))
            files = {choose(FILES): f"{text}\n"}
            self._origin.commit(branch, files, on=choose((branch, branch, "main")))
            self.story.append(f"somebody pushes {files} to {branch}")
        elif self._attempts.path.exists():
            action, file = choose(list(ACTIONS)), choose(FILES)
            self._run(f"TEXT={text} FILE={file}; {ACTIONS[action]}", self._attempts.path)
            self.story.append(f"{action}: {text} in {file}")

    def minerd_acts(self):
        choose, attempts = self._random.choice, self._attempts
        pull, finished = choose((None, PullBranch("fix", REPO))), choose((0, 0, 0, 1))
        setup, kill = choose(SETUPS), choose((None, None, self._random.randrange(1, 40)))
        name = choose(("prepare", "set up", "sweep")) if attempts.path.exists() else "prepare"
        self.story.append(f"{name}: {pull=} {finished=} {setup=} {kill=}")

        def act():
            with suppress(GitError):
                if name == "prepare":
                    attempts.prepare(pull, finished)
                elif name == "set up":
                    attempts.set_up(f"{setup} || true")
                else:
                    attempts.remove()

        killed_at(kill, self._root, act) if kill else act()


@pytest.mark.slow
def test_every_text_that_was_left_can_still_be_found(root, seed):
    walk = Walk(root, seed)
    for _ in range(ROUNDS):
        walk.people_act()
        walk.people_act()
        before = walk.findable()
        walk.minerd_acts()
        assert before - walk.findable() == set(), "\n".join(walk.story)
