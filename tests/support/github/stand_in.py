"""The stand-in's state, and the handling common to all requests: overrides, ETags and quota."""

import hashlib
import json
import re
import time
from dataclasses import dataclass
from email.utils import formatdate
from typing import NamedTuple

from tests.support.github import graph, rest
from tests.support.github.pulls import Branch, Pull, ids
from tests.support.github.writes import Writes

LOGIN = "user-1"
REST_SECONDS = 0.2
TIME_OUT_SECONDS = 10


class RequestRecord(NamedTuple):
    path: str
    """The path and query string, or for GraphQL `/graphql` and the query's name."""
    status: int
    authorization: str | None
    counted: int
    """How much quota it used, in requests or in points."""
    resource: str
    seconds: float


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes
    seconds: float
    """How long GitHub would have taken."""


@dataclass
class Quota:
    limit: int
    period: int = 3600
    used: int = 0
    reset: int = 0


class StandIn:
    def __init__(self, url, now=time.time):
        self.url = url
        self.skew = 0
        """How many seconds its clock is ahead of the daemon's."""
        self.now = lambda: now() + self.skew
        self.pulls = {}
        self.heads = {}
        self.nodes = {}
        self.renamed = {}
        self.rules = {}
        """Overrides: a path pattern, and the reply to give or a function that may return one."""
        self.seen = []
        self.quotas = {"core": Quota(5000), "graphql": Quota(5000), "search": Quota(10**6, 60)}
        self.anonymous = Quota(5000)
        self.pushers = {}
        """Whether a login can push, where its association would mislead."""
        self.hidden = set()
        """The node ids that GraphQL answers with null and an error."""
        self.lacks = set()
        """The GraphQL fields that it does not have, like an older Enterprise Server."""
        self.rejected = 0
        self.slowness = 1
        """A factor on the time of a query. One that takes over ten seconds gets a 502."""
        self.churn = False
        """Whether a pull request's ETag changes on every read, as it may in a busy repository."""
        self.links = True
        """Whether paged replies have a `Link` header. Some proxies drop it."""
        self._branches = {}
        self._parts = {}

    def part(self, kind):
        """Return this stand-in's single instance of `kind`, which holds an extension's state."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        return self._parts[kind]

    def branch(self, repo="acme/widgets"):
        return self._branches.setdefault(repo.lower(), Branch())

    def add(self, number, repo="acme/widgets", **parts):
        pull = Pull(repo, number, base=self.branch(repo), now=self.now, **parts)
        self.push(pull, pull.checks)
        self.pulls[repo.lower(), number] = self.nodes[pull.node_id] = pull
        return pull

    def push(self, pull, checks):
        if pull.sha:
            pull.updated_at()  # The reviews so far belong to the old head.
        sha = f"{next(ids):040x}"
        self.heads[sha] = pull
        pull.sha, pull.checks, pull.computing = sha, checks, False

    def push_to_base(self, repo="acme/widgets"):
        base = self.branch(repo)
        for pull in list(self.pulls.values()):
            pull.computing |= pull.base is base
        base.sha = f"{next(ids):040x}"

    def can_push(self, comment):
        by_association = comment["author_association"] in ("OWNER", "MEMBER", "COLLABORATOR")
        return self.pushers.get(comment["user"] and comment["user"]["login"], by_association)

    def count(self, pattern=""):
        return sum(bool(re.search(pattern, request.path)) for request in self.seen)

    @property
    def used(self):
        return self.quotas["core"].used

    def answer(self, target, headers, content=None):
        """Answer a GET, or a POST if there is `content`."""
        authorization = headers.get("authorization")
        if content and target != "/graphql":
            resource, cost, seconds = "core", 1, REST_SECONDS
            reply = self.part(Writes).answer(target, json.loads(content), authorization, LOGIN)
        elif content:
            resource = "graphql"
            target, cost, seconds, reply = self._query(target, json.loads(content), authorization)
        else:
            resource = "search" if target.startswith("/search/") else "core"
            cost, seconds = int(target != "/rate_limit"), REST_SECONDS
            reply = self._by_rule(target) or rest.answer(self, target)
        quota = self.quotas[resource] if authorization else self.anonymous
        if self.now() >= quota.reset:
            quota.used, quota.reset = quota.used * (not quota.reset), int(self.now()) + quota.period
        code, extra, body = reply
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        if code == 200 and not content:
            extra = {"etag": f'W/"{hashlib.md5(data).hexdigest()}"', **extra}
            if headers.get("if-none-match") == extra["etag"]:
                code, extra, data = 304, {"etag": extra["etag"]}, b""
        cost = 0 if code == 304 and authorization else cost
        if cost and quota.used >= quota.limit:
            said = {"message": "API rate limit exceeded"}
            body = {"errors": [{"type": "RATE_LIMITED", **said}]} if content else said
            code, extra, data, cost = 200 if content else 403, {}, json.dumps(body).encode(), 0
        quota.used += cost
        self.seen.append(RequestRecord(target, code, authorization, cost, resource, seconds))
        left = max(quota.limit - quota.used, 0)
        limits = {"limit": quota.limit, "remaining": left, "reset": quota.reset}
        limits = {f"x-ratelimit-{k}": str(v) for k, v in {**limits, "resource": resource}.items()}
        date = {"date": formatdate(self.now(), usegmt=True)}
        return Answer(code, date | limits | extra, data, seconds)

    def _query(self, target, request, authorization):
        text, variables = request["query"], request.get("variables") or {}
        target += " " + re.match(r"\s*query (\w*)", text)[1]
        if not authorization:
            return target, 0, REST_SECONDS, (401, {}, {"message": "Requires authentication"})
        if reply := self._by_rule(target):
            return target, 1, REST_SECONDS, reply
        if lacking := [name for name in self.lacks if name in text]:
            self.rejected += 1
            errors = [
                {"message": f"Field '{name}' doesn't exist on type 'Issue'"}
                | {"extensions": {"code": "undefinedField", "fieldName": name}}
                for name in lacking
            ]
            return target, 0, REST_SECONDS, (200, {}, {"errors": errors})
        points, seconds = graph.cost(text, variables)
        if (seconds := seconds * self.slowness) > TIME_OUT_SECONDS:
            return target, points * 2, TIME_OUT_SECONDS, (502, {}, b"<html>Bad Gateway</html>")
        return target, points, seconds, (200, {}, self.execute(text, variables))

    def execute(self, text, variables):
        return graph.execute(self, text, variables)

    def _by_rule(self, target):
        for pattern, rule in list(self.rules.items()):
            if re.search(pattern, target) and (reply := rule() if callable(rule) else rule):
                return reply
        return None
