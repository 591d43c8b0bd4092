"""Finding the GitHub token, and finding it again whenever it may have changed."""

import hashlib
import shutil
from functools import lru_cache
from pathlib import Path
from subprocess import DEVNULL
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio

from minerctl import MinerdError, paths
from minerd.settings import is_loopback
from minerd.tasks.background import FailureLog

_GH_TRUSTED_SECONDS = 300
_GH_FAILED_SECONDS = 20
_GH_RETRY_SECONDS = 1
_GH_TIMEOUT_SECONDS = 10


@lru_cache(maxsize=4)
def _digest(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()[:16]


class Token(NamedTuple):
    value: str | None
    source: str

    @property
    def identity(self) -> str:
        """A name for the token's quota that is safe to store."""
        return _digest(self.value) if self.value else "anonymous"

    def __repr__(self) -> str:
        return f"Token(from {self.source})"


ANONYMOUS = Token(None, "nowhere")


def token_variables(api_url: str) -> tuple[str, str]:
    """Name the variables for this host, so that a token never goes to the wrong GitHub."""
    parts = urlsplit(api_url)
    host = parts.hostname or ""
    hosted = host == "api.github.com" or host.endswith(".ghe.com") or is_loopback(host)
    if hosted and not parts.path.endswith("/api/v3"):
        return "GH_TOKEN", "GITHUB_TOKEN"
    return "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"


def _checked(value: str, source: str) -> Token:
    if not (value.isascii() and value.isprintable()) or " " in value:
        raise MinerdError("bad_setting", f"{source} must hold the token alone, on one line")
    return Token(value, source)


def _from_file(path: Path, source: str) -> Token | None:
    try:
        value = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise MinerdError(
            "bad_setting", f"{source}: cannot read {path} ({error.strerror}); correct the path"
        ) from None
    return _checked(value, source) if value else None


class TokenFinder:
    def __init__(self, api_url: str) -> None:
        self._variables = token_variables(api_url)
        self._host = (urlsplit(api_url).hostname or "").removeprefix("api.")
        self._from_gh = ANONYMOUS
        self._asked_gh_at: float | None = None
        self._gh_lock = anyio.Lock(fast_acquire=True)
        self._failure_log = FailureLog("the token")
        self.warning: str | None = None
        """Why `gh` gave no token when it was last asked, if one was expected."""

    def configured(self) -> Token | None:
        """Return the token from a variable, a file or a systemd credential."""
        if found := paths.variable(*self._variables):
            return _checked(found[1], found[0])
        found = paths.variable("GITHUB_TOKEN_FILE")
        if found and (token := _from_file(Path(paths.absolute(found[1])), found[0])):
            return token
        found = paths.variable("CREDENTIALS_DIRECTORY")
        if found and (file := Path(found[1], "github-token")).exists():
            return _from_file(file, "the systemd credential github-token")
        return None

    async def find(self, after_401: bool = False) -> Token:
        """Return the token to use. After a 401, `gh` is asked again sooner."""
        if token := self.configured():
            self.warning = None
            return token
        async with self._gh_lock:
            max_age = _GH_FAILED_SECONDS if self.warning else _GH_TRUSTED_SECONDS
            max_age = _GH_RETRY_SECONDS if after_401 else max_age
            if self._asked_gh_at is None or anyio.current_time() - self._asked_gh_at > max_age:
                self._record_failure(await self._ask_gh())
                self._asked_gh_at = anyio.current_time()
        return self._from_gh

    def _record_failure(self, failure: str | None) -> None:
        if failure is None:
            self.warning = None
            self._failure_log.succeeded()
            return
        meanwhile = "its last token stays in use" if self._from_gh.value else "no token is in use"
        self.warning = f"`gh auth token` {failure}, so {meanwhile}; see `gh auth status`"
        self._failure_log.failed(MinerdError("bad_setting", self.warning))

    async def _ask_gh(self) -> str | None:
        """Take the token from `gh`, or return what went wrong. Never having logged in is no
        failure.
        """
        failure = "is no longer on PATH"
        if program := shutil.which("gh"):
            command = [program, "auth", "token", "--hostname", self._host]
            try:
                with anyio.fail_after(_GH_TIMEOUT_SECONDS):
                    done = await anyio.run_process(command, stdin=DEVNULL, check=False)
            except TimeoutError:
                return f"did not answer within {_GH_TIMEOUT_SECONDS}s"
            except OSError as error:
                return f"cannot be run ({error.strerror})"
            if done.returncode == 0 and (value := done.stdout.decode("latin-1").strip()):
                self._from_gh = _checked(value, "`gh auth token`")
                return None
            failure = f"failed with exit code {done.returncode}"
        return failure if self._from_gh.value else None
