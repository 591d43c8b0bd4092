"""The stand-in's two writes, opening a PR and commenting, and finding a PR by its head."""

import re
import subprocess

from tests.support.github.pulls import comment, iso
from tests.support.github.rest import NOT_FOUND, route

_CLOSES = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+#(\d+)", re.IGNORECASE)


def _invalid(message):
    return 422, {}, {"message": "Validation Failed", "errors": [{"message": message}]}


def _head_of(pull):
    head = pull.own_fields()["head"]
    return f"{head['repo']['full_name'].partition('/')[0]}:{head['ref']}"


class Writes:
    """Reached as `github.part(Writes)`. It checks a new pull request against the real origins."""

    def __init__(self, github):
        self.github = github
        self.origins = None
        """The folder of the bare repositories."""
        self.issues = None
        """The `Issues`, for closing keywords to act on."""
        self.token = None
        """The only token that may write, if not all may."""
        self.opened = []
        """The fields of each request that opened a pull request."""
        self.before = self.after = lambda target: None
        """Called around each write. A reply that they return is sent instead of the real one."""

    def answer(self, target, fields, authorization, login):
        if not authorization:
            return 401, {}, {"message": "Requires authentication"}
        if self.token and authorization.split()[-1] != self.token:
            return 403, {}, {"message": "Resource not accessible by personal access token"}
        if reply := self.before(target):
            return reply
        reply = NOT_FOUND
        if found := re.fullmatch(r"/repos/([^/]+/[^/]+)/pulls", target):
            reply = self._open(found[1], fields, login)
        elif found := re.fullmatch(r"/repos/([^/]+/[^/]+)/issues/(\d+)/comments", target):
            written = comment(login, fields["body"], "OWNER", created_at=iso(self.github.now()))
            self.github.pulls[found[1].lower(), int(found[2])].comments.append(written)
            reply = 201, {}, written
        return self.after(target) or reply

    def _has_branch(self, repo, branch):
        look = ("git", "-C", f"{self.origins}/{repo}.git", "show-ref", "-q", f"refs/heads/{branch}")
        return subprocess.run(look).returncode == 0

    def _open(self, repo, fields, login):
        (owner, name), (head_owner, _, branch) = repo.split("/"), fields["head"].rpartition(":")
        head_repo = fields.get("head_repo") or f"{head_owner or owner}/{name}"
        if not (self._has_branch(head_repo, branch) and self._has_branch(repo, fields["base"])):
            return _invalid("head or base is invalid")
        if not 0 < len(fields["title"]) <= 256:
            return _invalid("title is invalid")
        head = f"{head_owner or owner}:{branch}"
        if any(pull["state"] == "open" for pull in _from_head(self.github, repo, head)):
            return _invalid(f"A pull request already exists for {head}.")
        self.opened.append(fields)
        pull = self.github.add(100 + len(self.opened), repo, author=login)
        pull.fork = head_repo if head_repo != repo else None
        pull.fields.update({key: fields[key] for key in ("title", "body", "draft")})
        pull.fields["head"] = {"sha": pull.sha, "ref": branch, "repo": {"full_name": head_repo}}
        pull.fields["base"] = {"ref": fields["base"], "repo": {"full_name": repo}}
        for number in _CLOSES.findall(fields["body"]) if fields["base"] == "main" else ():
            if issue := self.issues and self.issues.get(repo, int(number)):
                issue.closed_by.append(pull)
        return 201, {}, pull.body()


def _from_head(github, repo, head):
    pulls = [pull for (home, _), pull in list(github.pulls.items()) if home == repo.lower()]
    return [pull.own_fields() for pull in pulls if _head_of(pull) == head]


@route("~/pulls")
def pulls_by_head(request):
    if "head" in request.query:
        return request.page(None, _from_head(request.github, request.repo, request.query["head"]))
    return None
