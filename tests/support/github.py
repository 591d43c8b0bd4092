"""A stand-in for GitHub's REST API. Its replies are synthetic, with paging, ETags and quota."""

import hashlib
import itertools
import json
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

_ids = itertools.count(1)
_UNFINISHED = ("queued", "in_progress", "waiting", "requested", "pending")


def _progress(state):
    if state in _UNFINISHED:
        return {"id": next(_ids), "status": state, "conclusion": None}
    return {"id": next(_ids), "status": "completed", "conclusion": state}


def check(name, state="success", suite=1, app="github-actions"):
    return {
        **_progress(state),
        "name": name,
        "details_url": f"https://ci.example/{name}",
        "check_suite": {"id": suite},
        "app": {"slug": app},
    }


def workflow(name, state="success", suite=1, event="pull_request"):
    identity = {"name": name, "workflow_id": sum(name.encode()), "event": event}
    return {**_progress(state), **identity, "check_suite_id": suite}


def status(context, state="success"):
    return {"id": next(_ids), "context": context, "state": state}


def review(login, state):
    return {"id": next(_ids), "state": state, "user": login and {"login": login}}


@dataclass
class Pull:
    repo: str
    number: int
    sha: str = ""
    checks: list = field(default_factory=list)
    statuses: list = field(default_factory=list)
    workflows: list = field(default_factory=list)
    reviews: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)
    mine: bool = False

    def body(self):
        return {
            "number": self.number,
            "state": "open",
            "merged": False,
            "mergeable": True,
            "title": f"Change {self.number}",
            "html_url": f"https://github.example/{self.repo}/pull/{self.number}",
            "head": {"sha": self.sha, "ref": f"fix/{self.number}", "repo": None},
            "base": {"repo": {"full_name": self.repo}},
            **self.fields,
        }

    def merge(self):
        self.fields.update(state="closed", merged=True)


class Seen(NamedTuple):
    path: str
    status: int
    authorization: str | None
    counted: bool


class StandIn:
    def __init__(self, url, now=time.time):
        self.url = url
        self.now = now
        self.pulls = {}
        self.heads = {}
        self.renamed = {}
        self.rules = {}
        """A path pattern, and the reply to give instead, or a function that may give one."""
        self.seen = []
        self.limit, self.used, self.reset = 5000, 0, 0
        self.churn = False

    def add(self, number, repo="acme/widgets", **parts):
        pull = self.pulls[repo.lower(), number] = Pull(repo, number, **parts)
        self.push(pull, pull.checks)
        return pull

    def push(self, pull, checks):
        sha = f"{next(_ids):040x}"
        self.heads[sha] = pull
        pull.sha, pull.checks = sha, checks

    def count(self, pattern=""):
        return sum(bool(re.search(pattern, seen.path)) for seen in self.seen)

    def answer(self, target, headers):
        """The status, headers and body for a GET."""
        if self.now() >= self.reset:
            self.used, self.reset = 0, int(self.now()) + 3600
        code, extra, body = self._by_rule(target) or self._route(target)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        if code == 200:
            extra = {"etag": f'W/"{hashlib.md5(data).hexdigest()}"', **extra}
            if headers.get("if-none-match") == extra["etag"]:
                code, extra, data = 304, {"etag": extra["etag"]}, b""
        authorization = headers.get("authorization")
        counted = not (code == 304 and authorization) and target != "/rate_limit"
        if counted and self.used >= self.limit:
            code, extra, data = 403, {}, b'{"message": "API rate limit exceeded"}'
        else:
            self.used += counted
        self.seen.append(Seen(target, code, authorization, counted))
        quota = {"limit": self.limit, "remaining": self.limit - self.used, "reset": self.reset}
        return code, {f"x-ratelimit-{k}": str(v) for k, v in quota.items()} | extra, data

    def _by_rule(self, target):
        for pattern, rule in list(self.rules.items()):
            if re.search(pattern, target) and (reply := rule() if callable(rule) else rule):
                return reply
        return None

    def _route(self, target):
        parts = urlsplit(target)
        path, query = parts.path, dict(parse_qsl(parts.query))
        if path in ("/user", "/rate_limit"):
            return 200, {}, {"login": "user-1"}
        if path == "/search/issues" and query["q"] == "is:pr is:open author:user-1":
            mine = [p for p in self.pulls.values() if p.mine and p.body()["state"] == "open"]
            items = [
                {"number": p.number, "repository_url": f"{self.url}/repos/{p.repo}"} for p in mine
            ]
            return self._page(path, query, "items", items)
        if found := re.fullmatch(r"/repositories/(\d+)(/.*)", path):
            repo, rest = list(self.renamed.values())[int(found[1])], found[2]
        elif found := re.fullmatch(r"/repos/([^/]+/[^/]+)(/.*)", path):
            repo, rest = found[1].lower(), found[2]
            if repo in self.renamed:
                place = f"{self.url}/repositories/{list(self.renamed).index(repo)}"
                return 301, {"location": place + target[found.start(2) :]}, {}
        else:
            repo, rest = "", ""
        match rest.split("/")[1:]:
            case ["pulls", number] if pull := self.pulls.get((repo, int(number))):
                return 200, {}, pull.body() | ({"stars": next(_ids)} if self.churn else {})
            case ["pulls", number, "reviews"] if pull := self.pulls.get((repo, int(number))):
                return self._page(path, query, None, pull.reviews)
            case ["commits", sha, "check-runs"]:
                return self._page(path, query, "check_runs", self._at(sha)["checks"])
            case ["commits", sha, "status"]:
                return self._page(path, query, "statuses", self._at(sha)["statuses"])
            case ["actions", "runs"]:
                return self._page(
                    path, query, "workflow_runs", self._at(query["head_sha"])["workflows"]
                )
        return 404, {}, {"message": "Not Found"}

    def _at(self, sha):
        pull = self.heads.get(sha)
        return vars(pull) if pull and pull.sha == sha else defaultdict(list)

    def _page(self, path, query, key, items):
        size, number = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        page = items[(number - 1) * size : number * size]
        headers = {}
        if number * size < len(items):
            following = urlencode({**query, "page": number + 1})
            headers["link"] = f'<{self.url}{path}?{following}>; rel="next"'
        # As on GitHub, a combined status with no statuses says that it is pending.
        return (
            200,
            headers,
            {"total_count": len(items), "state": "pending", key: page} if key else page,
        )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        code, headers, body = self.server.stand_in.answer(self.path, self.headers)
        self.send_response(code)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """The stand-in, on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.stand_in = StandIn(f"http://127.0.0.1:{self.server_port}")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self.stand_in

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A daemon that is killed hangs up in mid-request."""
