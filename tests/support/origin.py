"""Real git repositories that stand in for those on GitHub."""

import socket
import subprocess
from pathlib import Path

from tests.support.daemon import REPO

GIT_CONFIG = """\
[user]
name = test
email = test@example.com
[init]
defaultBranch = main
[protocol "file"]
allow = always
"""


def git(folder, *arguments):
    """`HOME` is the test's own, so this reads the configuration that `Origin` writes."""
    done = subprocess.run(["git", *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Origin:
    """A bare repository, and another person's clone from which it gets commits."""

    def __init__(self, root, repo=REPO):
        (root / "home").mkdir(exist_ok=True)
        (root / "home/.gitconfig").write_text(GIT_CONFIG)
        self.template = f"{root}/origins/{{repo}}.git"
        self.path = Path(self.template.format(repo=repo))
        self.clone = root / "clones" / repo
        git(root, "init", "--quiet", "--bare", self.path)
        git(root, "init", "--quiet", self.clone)
        git(self.clone, "commit", "--quiet", "--allow-empty", "--message", f"Begin {repo}")
        self._publish("main")

    def _publish(self, branch):
        git(self.clone, "push", "--quiet", "--force", self.path, f"HEAD:refs/heads/{branch}")
        return self.head(branch)

    def head(self, branch):
        return git(self.path, "rev-parse", f"refs/heads/{branch}")

    def commit(self, branch, files, on=None):
        """Commit on top of `on`, or of the branch. A file's text is None to delete it."""
        start = f"refs/heads/{on or branch}"
        git(self.clone, "fetch", "--quiet", "--no-recurse-submodules", self.path, start)
        git(self.clone, "checkout", "--quiet", "--detach", "FETCH_HEAD")
        for name, text in files.items():
            path = self.clone / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
            git(self.clone, "--literal-pathspecs", "add", "--", name)
        git(self.clone, "commit", "--quiet", "--allow-empty", "--message", "Change it")
        return self._publish(branch)

    def point_submodule(self, name, other):
        """Commit a submodule to main, at the present head of another `Origin`."""
        relative = f"../../{other.path.parent.name}/{other.path.name}"
        git(
            self.clone,
            "update-index",
            "--add",
            "--cacheinfo",
            f"160000,{other.head('main')},{name}",
        )
        return self.commit(
            "main", {".gitmodules": f'[submodule "{name}"]\npath = {name}\nurl = {relative}\n'}
        )


def serve(daemon):
    """Serve the origins over loopback, for fetching and pushing. Return the URLs' template."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    place = ("--listen=127.0.0.1", f"--port={port}", f"--base-path={daemon.root}/origins")
    server = daemon.spawn(
        "git", "daemon", *place, "--export-all", "--enable=receive-pack", "--verbose"
    )
    assert "Ready" in server.stderr.readline()
    return f"git://127.0.0.1:{port}/{{repo}}.git"


def show_pull(github, pull, branch, *checks):
    """Have the stand-in for GitHub show a new head of the pull request, on a real branch."""
    github.push(pull, list(checks))
    repo = {"full_name": pull.fork or pull.repo}
    pull.fields["head"] = {"sha": pull.sha, "ref": branch, "repo": repo}
