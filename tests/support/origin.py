"""Real git repositories that stand in for those on GitHub."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.daemon import REPO

_GIT = shutil.which("git")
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


def _user_config(root):
    file = root / "home/.gitconfig"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        file.write_text(GIT_CONFIG)
    return file


class Origin:
    """A bare repository, and another person's clone from which it gets commits."""

    def __init__(self, root, repo=REPO):
        _user_config(root)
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


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        repo, _, action = path[1:].partition(".git/")
        body = self._body()
        is_batch = action == "info/lfs/objects/batch"
        is_upload = self.command == "PUT" or (is_batch and b'"upload"' in body)
        is_push = is_upload or "git-receive-pack" in self.path
        has_login = self.headers["authorization"] == server.login
        server.requests.append((self.command, self.path, has_login))
        if server.hangs:
            while server.hangs and server.root.exists():
                time.sleep(0.05)
        elif server.is_down:
            self._reply(503, b"Service Unavailable")
        elif (is_push or server.is_private) and not has_login:
            self._reply(401, b"Invalid username or token.", {"www-authenticate": "Basic"})
        elif is_push and repo in server.read_only:
            self._reply(403, f"Permission to {repo}.git denied to test.".encode())
        elif not (server.root / f"origins/{repo}.git").is_dir():
            self._reply(404, b"Repository not found.")
        elif is_batch:
            self._lfs_batch(repo, json.loads(body))
        elif action.startswith("info/lfs/"):
            self._lfs_transfer(repo, action, body)
        else:
            self._git(path, query, body)

    do_POST = do_PUT = do_GET

    def _body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _reply(self, code, body, headers=None):
        self.send_response_only(code)
        fields = {"content-type": "text/plain", **(headers or {}), "content-length": len(body)}
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _git(self, path, query, body):
        environment = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": str(self.server.root / "origins"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": self.headers.get("git-protocol", ""),
        }
        done = subprocess.run(
            [_GIT, "http-backend"], env=environment, input=body, stdout=subprocess.PIPE
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().lower().splitlines())
        self._reply(int(headers.pop("status", "200")[:3]), content, headers)

    def _lfs_batch(self, repo, request):
        operation = request["operation"]
        for entry in request["objects"]:
            is_stored = self.server.lfs_object(repo, entry["oid"]).exists()
            if operation == "download" and not is_stored:
                entry["error"] = {"code": 404, "message": "Object does not exist on the server"}
            elif operation == "download" or not is_stored:
                href = f"{self.server.template.format(repo=repo)}/info/lfs/objects/{entry['oid']}"
                entry["actions"] = {operation: {"href": href}}
        reply = json.dumps({"objects": request["objects"]}).encode()
        self._reply(200, reply, {"content-type": "application/vnd.git-lfs+json"})

    def _lfs_transfer(self, repo, action, body):
        if not re.fullmatch("info/lfs/objects/[0-9a-f]{64}", action):
            return self._reply(404, b"Not Found")
        file = self.server.lfs_object(repo, action[-64:])
        if self.command == "PUT":
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(body)
        return self._reply(200, b"" if self.command == "PUT" else file.read_bytes())

    def log_message(self, *_):
        pass


class GitServer(ThreadingHTTPServer):
    """The origins over HTTP. A push needs the password, and so does a fetch if `is_private`."""

    timeout = 0.2

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.template = f"{self.url}/{{repo}}.git"
        self.password = os.urandom(12).hex()
        self.password_file = root / f"home/.git-password-{self.server_port}"
        self.login = "Basic " + b64encode(f"test:{self.password}".encode()).decode()
        self.read_only = set()
        self.is_private = self.is_down = self.hangs = False
        self.requests = []
        """Each request's method and path, and whether it came with the password."""

    def lfs_object(self, repo, oid):
        return self.root / f"origins/{repo}.git/lfs/objects" / oid[:2] / oid[2:4] / oid

    def run(self):
        with self:
            while self.root.exists():
                self.handle_request()

    def handle_error(self, *_):
        """A git that is killed hangs up in mid-request."""


def serve(daemon):
    """Serve the origins on loopback, until the test's folder goes. That folder will also do."""
    root = daemon if isinstance(daemon, Path) else daemon.root
    server = GitServer(root)
    config = _user_config(root)
    server.password_file.write_text(f"username=test\npassword={server.password}\n")
    helper = f'!f() {{ [ "$1" != get ] || cat {server.password_file}; }}; f'
    git(root, "config", "--file", config, f"credential.{server.url}.helper", helper)
    threading.Thread(target=server.run, daemon=True).start()
    return server


def show_pull(github, pull, branch, *checks):
    """Have the stand-in for GitHub show a new head of the pull request, on a real branch."""
    github.push(pull, list(checks))
    repo = {"full_name": pull.fork or pull.repo}
    pull.fields["head"] = {"sha": pull.sha, "ref": branch, "repo": repo}
