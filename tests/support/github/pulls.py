"""Pull requests and their parts, as REST gives them."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

ids = itertools.count(1)
_UNFINISHED = ("queued", "in_progress", "waiting", "requested", "pending")
_PASSED = ("success", "skipped", "neutral")


def iso(seconds):
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{whole}.{int(seconds % 1 * 1000):03d}Z"


def user(login):
    return login and {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def _progress(state):
    if state in _UNFINISHED:
        return {"id": next(ids), "status": state, "conclusion": None}
    return {"id": next(ids), "status": "completed", "conclusion": state}


def check(name, state="success", suite=1, app="github-actions"):
    return {
        **_progress(state),
        "name": name,
        "details_url": f"https://ci.example/{name}",
        "check_suite": {"id": suite},
        "app": {"slug": app, "id": sum(app.encode())},
    }


def workflow(name, state="success", suite=1, event="pull_request"):
    identity = {"name": name, "workflow_id": sum(name.encode()), "event": event}
    return {**_progress(state), **identity, "check_suite_id": suite}


def status(context, state="success"):
    return {"id": next(ids), "context": context, "state": state}


def review(login, state, association="COLLABORATOR", **more):
    """Build a review. Its `commit_id` and `submitted_at` are filled in when it is first served."""
    by = {"user": user(login), "author_association": association}
    return {"id": next(ids), "state": state, "body": "", **by, **more}


def comment(login, body="", association="COLLABORATOR", **more):
    by = {"user": user(login), "author_association": association}
    return {"id": next(ids), "body": body, **by, **more}


def thread(*comments, resolved=False, outdated=False, path="main.py", line=1):
    place = {"path": path, "line": line, "outdated": outdated}
    return {"id": next(ids), "comments": list(comments), "resolved": resolved, **place}


@dataclass
class Branch:
    """A repository's `main`."""

    sha: str = "0" * 40
    ruleset_checks: list = field(default_factory=list)
    classic_checks: list = field(default_factory=list)
    approvals: int = 0
    merge_queue: bool = False
    classic_approvals: int = 0
    requires_workflows: bool = False
    private: bool = False
    checks: list = field(default_factory=list)
    """The check runs on its head."""


@dataclass(eq=False)
class Pull:
    repo: str
    number: int
    sha: str = ""
    checks: list = field(default_factory=list)
    statuses: list = field(default_factory=list)
    workflows: list = field(default_factory=list)
    reviews: list = field(default_factory=list)
    threads: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)
    """Values that override those in the REST body."""
    mine: bool = False
    author: str = "user-1"
    fork: str | None = None
    in_queue: bool = False
    computing: bool = False
    """Set by a push to the base. The next question about mergeability gets "unknown"."""
    base: Branch = field(default_factory=Branch)
    now: Callable = time.time
    typename = "PullRequest"
    _updated = (None, 0)

    @property
    def node_id(self):
        return f"PR_{self.repo.lower()}_{self.number}"

    def updated_at(self):
        """As on GitHub, this ignores CI, pushes to the base and the resolving of threads."""
        comments = [written for thread in self.threads for written in thread["comments"]]
        comments += self.comments
        for written in self.reviews:
            written.setdefault("commit_id", self.sha)
            written.setdefault("submitted_at", iso(self.now()))
        for written in comments:
            written.setdefault("created_at", iso(self.now()))
        own = {key: value for key, value in self.fields.items() if not key.startswith("mergeable")}
        version = repr((self.sha, own, self.reviews, comments))
        if version != self._updated[0]:
            self._updated = version, max(self.now(), self._updated[1] + 0.002)
        return iso(self._updated[1])

    def latest_reviews(self):
        opinions = (
            entry for entry in self.reviews if entry["state"] not in ("COMMENTED", "PENDING")
        )
        return list({str(entry["user"]): entry for entry in opinions}.values())

    def review_decision(self):
        states = [entry["state"] for entry in self.latest_reviews()]
        wanted = self.base.approvals or self.base.classic_approvals
        if not wanted:
            return None
        if "CHANGES_REQUESTED" in states:
            return "CHANGES_REQUESTED"
        return "APPROVED" if states.count("APPROVED") >= wanted else "REVIEW_REQUIRED"

    def merge_state(self):
        mergeable = self.fields.get("mergeable", True)
        if "mergeable_state" in self.fields or not mergeable:
            return self.fields.get("mergeable_state", "unknown" if mergeable is None else "dirty")
        results = {result.get("name"): result.get("conclusion") for result in self.checks if result}
        results |= {result["context"]: result["state"] for result in self.statuses}
        required = self.base.ruleset_checks + self.base.classic_checks
        if self.fields.get("draft"):
            return "draft"
        if any(results.get(name) not in _PASSED for name in required):
            return "blocked"
        if self.review_decision() not in (None, "APPROVED"):
            return "blocked"
        return "clean" if all(result in _PASSED for result in results.values()) else "unstable"

    def mergeability(self):
        if self.computing:
            self.computing = False
            return {"mergeable": None, "mergeable_state": "unknown"}
        mergeable = self.fields.get("mergeable", True)
        return {"mergeable": mergeable, "mergeable_state": self.merge_state()}

    def own_fields(self):
        head_repo = {"full_name": self.fork or self.repo}
        return {
            "number": self.number,
            "node_id": self.node_id,
            "state": "open",
            "merged": False,
            "draft": False,
            "title": f"Change {self.number}",
            "user": user(self.author),
            "updated_at": self.updated_at(),
            "comments": len(self.comments),
            "review_comments": sum(len(thread["comments"]) for thread in self.threads),
            "html_url": f"https://github.example/{self.repo}/pull/{self.number}",
            "head": {"sha": self.sha, "ref": f"fix/{self.number}", "repo": head_repo},
            "base": {"ref": "main", "repo": {"full_name": self.repo}},
            **self.fields,
        }

    def body(self):
        return self.own_fields() | self.mergeability()

    def merge(self):
        self.fields.update(state="closed", merged=True)
