"""A repository to publish to: its origin behind a login, its issues, and GitHub's two writes."""

from tests.support.daemon import REPO
from tests.support.fleet import Work, fill, story
from tests.support.github.writes import Writes
from tests.support.issues import Issues
from tests.support.origin import Origin, git, serve
from tests.support.waiting import until

COMMIT = 'echo $MINERD_ATTEMPT >> work; git add work; git commit -qm "Work $MINERD_ATTEMPT"'


class Project:
    def __init__(self, daemon, github):
        self.daemon, self.github = daemon, github
        self.origin = Origin(daemon.root)
        self.origin.commit("main", {"README": "About widgets\n"})
        self.server = serve(daemon)
        self.issues = github.part(Issues)
        self.issue = self.issues.add(1, title="The total is wrong", body="It leaves out the tax.")
        self.writes = github.part(Writes)
        self.writes.origins, self.writes.issues = daemon.root / "origins", self.issues
        daemon.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL="0.2s")

    def start(self, script, *flags, **options):
        return Work(self.daemon, script, "--clone-url", self.server.template, *flags, **options)

    def attempt(self, script, *flags, note=None, **options):
        """Queue issue 1, run a fleet until it is empty, and return the last attempt."""
        entry = story(self.daemon, 1)["entry"]
        if entry is None:
            fill(self.daemon, 1)
        elif entry["status"] == "done" or entry["parked"] or entry["notBefore"]:
            self.daemon.call("queue.resume")
            self.daemon.ctl("queue", "requeue", f"{REPO}#1", *(("--note", note) if note else ()))
        until(lambda: all(pr["branch"] for pr in story(self.daemon, 1)["prs"]))
        self.output = self.start(script, "--until-empty", *flags, **options).finished()
        return self.attempts[-1]

    @property
    def attempts(self):
        return story(self.daemon, 1)["attempts"]

    @property
    def pull(self):
        (pull,) = self.github.pulls.values()
        return pull

    @property
    def branches(self):
        return git(self.origin.path, "branch", "--format=%(refname:short)").split()

    def file(self, name, branch="issue-1"):
        return git(self.origin.path, "show", f"{branch}:{name}")

    def fork(self, repo):
        git(self.daemon.root, "clone", "-q", "--bare", self.origin.path, f"origins/{repo}.git")
        return self.daemon.root / f"origins/{repo}.git"
