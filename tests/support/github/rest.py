"""The table of REST routes, and paging."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

NOT_FOUND = 404, {}, {"message": "Not Found"}
_ROUTES = []


class Request(NamedTuple):
    github: object
    repo: str
    path: str
    query: dict

    def page(self, key, items, most=None):
        """Reply with the requested page: a bare list, or given a `key`, an object with a count."""
        size = min(int(self.query.get("per_page", 30)), 100)
        number = int(self.query.get("page", 1))
        page = items[:most][(number - 1) * size : number * size]
        headers = {}
        if number * size < len(items[:most]) and self.github.links:
            following = urlencode({**self.query, "page": number + 1})
            headers["link"] = f'<{self.github.url}{self.path}?{following}>; rel="next"'
        # As on GitHub, a combined status with no statuses says that it is pending.
        body = {"total_count": len(items), "state": "pending", key: page} if key else page
        return 200, headers, body


def route(pattern):
    """Serve the paths that match; `~` stands for a repository.

    The function gets a `Request` and the groups. It gives the status, headers and body, or None
    for a 404.
    """

    def register(function):
        _ROUTES.append((re.compile(pattern), function))
        return function

    return register


def answer(github, target):
    parts = urlsplit(target)
    repo, rest = "", parts.path
    if found := re.fullmatch(r"/repositories/(\d+)(/.*)?", rest):
        repo, rest = list(github.renamed.values())[int(found[1])], f"~{found[2] or ''}"
    elif found := re.fullmatch(r"/repos/([^/]+/[^/]+)(/.*)?", rest):
        repo, rest = found[1].lower(), f"~{found[2] or ''}"
        if repo in github.renamed:
            place = f"{github.url}/repositories/{list(github.renamed).index(repo)}"
            return 301, {"location": place + target[found.end(1) :]}, {}
    request = Request(github, repo, parts.path, dict(parse_qsl(parts.query)))
    for pattern, function in _ROUTES:
        if (found := pattern.fullmatch(rest)) and (reply := function(request, *found.groups())):
            return reply
    return NOT_FOUND
