"""The stand-in's comments, permissions, annotations and job logs, and a host for the logs."""

import re
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.github import graph
from tests.support.github.rest import route


class _Comments(dict):
    """A pull request's comments are the list that it holds itself."""

    def __init__(self, github):
        self._pulls = github.pulls

    def __missing__(self, key):
        return self._pulls[key].comments if key in self._pulls else self.setdefault(key, [])


class Words:
    """Reached as `github.part(Words)`. Comments are keyed by repository and number, and the rest by
    check run id.
    """

    def __init__(self, github):
        self.comments = _Comments(github)
        self.annotations = defaultdict(list)
        self.logs = {}
        """The text, or a URL to redirect to."""
        self.jobs = {}
        self.tells_permissions = True


def annotation(message, path="main.py", line=1, level="failure", title=""):
    place = {"path": path, "start_line": line, "end_line": line}
    return {**place, "annotation_level": level, "title": title, "message": message}


@route(r"~/issues/(\d+)/comments")
def _comments(request, number):
    return request.page(None, request.github.part(Words).comments[request.repo, int(number)])


@route(r"~/pulls/(\d+)/comments")
def _line_comments(request, number):
    found = []
    for thread in request.github.pulls[request.repo, int(number)].threads:
        line = None if thread["outdated"] else thread["line"]
        place = {"path": thread["path"], "line": line, "original_line": thread["line"]}
        first, *replies = thread["comments"]
        found += [first | place, *(r | place | {"in_reply_to_id": first["id"]} for r in replies)]
    return request.page(None, [raw | {"node_id": f"PRRC_{raw['id']}"} for raw in found])


@route(r"~/collaborators/([^/]+)/permission")
def _permission(request, login):
    github = request.github
    if not github.part(Words).tells_permissions or login not in github.pushers:
        return 403, {}, {"message": "Must have push access to view collaborator permission."}
    return 200, {}, {"permission": "write" if github.pushers[login] else "read"}


@route(r"~/check-runs/(\d+)/annotations")
def _annotations(request, run):
    return request.page(None, request.github.part(Words).annotations[int(run)])


@route(r"~/actions/runs/(\d+)/jobs")
def _jobs(request, run):
    return request.page("jobs", request.github.part(Words).jobs.get(int(run), []))


@route(r"~/actions/jobs/(\d+)/logs")
def _log(request, job):
    log = request.github.part(Words).logs.get(int(job))
    if log is None:
        return None
    return (
        302,
        {"location": log if isinstance(log, str) else f"{request.github.url}/logs/{job}"},
        b"",
    )


@route(r"/logs/(\d+)")
def _log_text(request, job):
    return 200, {}, request.github.part(Words).logs[int(job)]


graph.extend("extend type PullRequestReviewThread { startLine: Int originalLine: Int }")
graph.resolver("PullRequestReviewThread.startLine")(lambda thread, _: thread.get("start_line"))
graph.resolver("PullRequestReviewThread.originalLine")(lambda thread, _: thread["line"])

graph.extend("""
enum IssueCommentOrderField { UPDATED_AT }
enum OrderDirection { ASC DESC }
input IssueCommentOrder { field: IssueCommentOrderField! direction: OrderDirection! }
type IssueComment { lastEditedAt: DateTime }
type IssueCommentConnection { nodes: [IssueComment] totalCount: Int! pageInfo: PageInfo! }
extend type PullRequest {
  totalCommentsCount: Int
  comments(first: Int, last: Int, orderBy: IssueCommentOrder): IssueCommentConnection!
  reviews(states: [PullRequestReviewState!]): PullRequestReviewConnection
}
""")


@graph.resolver("PullRequest.totalCommentsCount")
def _comment_count(node, _):
    in_threads = sum(len(thread["comments"]) for thread in node["pull"].threads)
    return len(node["pull"].comments) + in_threads


@graph.resolver("PullRequest.comments")
def _last_edited_first(node, _, **arguments):
    assert arguments.pop("orderBy") == {"field": "UPDATED_AT", "direction": "DESC"}
    edits = [written.get("edited_at") for written in node["pull"].comments]
    edits.sort(key=lambda at: at or "", reverse=True)
    return graph.connection([{"lastEditedAt": at} for at in edits], **arguments)


@graph.resolver("PullRequest.reviews")
def _review_count(node, _, states):
    return {"totalCount": sum(review["state"] in states for review in node["pull"].reviews)}


class _LogHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        host.seen.append(dict(self.headers))
        found = host.files[self.path]
        if isinstance(found, str):
            self.send_response(302)
            self.send_header("location", found)
            return self.end_headers()
        ranged = re.fullmatch(r"bytes=(\d+)-", self.headers.get("range", ""))
        self.send_response(206 if ranged else 200)
        if isinstance(found, bytes):
            body = found[int(ranged[1]) :] if ranged else found
            self.send_header("accept-ranges", "bytes")
            self.send_header("content-length", len(body))
            found = [body]
        self.end_headers()
        with suppress(OSError):
            for chunk in found:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


class LogHost(ThreadingHTTPServer):
    """Another origin than the API's. `seen` holds the headers of each request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _LogHandler)
        self.files, self.seen = {}, []

    def put(self, content):
        """The URL of these bytes, of an iterable of chunks, or of a redirect to a URL."""
        self.files[path := f"/{len(self.files)}?sig=secret"] = content
        return f"http://127.0.0.1:{self.server_port}{path}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
