"""The ways in which a request fails, as far as a caller treats them differently."""

from minerctl import MinerdError


class GitHubError(MinerdError):
    may_pass = False
    """Whether the same request may well succeed later, with nothing changed on our side."""


class Unreachable(GitHubError):
    """No usable reply came."""

    may_pass = True

    def __init__(self, detail: str) -> None:
        super().__init__("github_unreachable", detail)


class TimedOut(Unreachable):
    """No reply came in time."""


class Misconfigured(Unreachable):
    """A certificate or a proxy is in the way, until somebody changes a setting."""

    may_pass = False


class RateLimited(GitHubError):
    may_pass = True

    def __init__(self, detail: str, seconds: int) -> None:
        super().__init__("rate_limited", detail, {"retryAfterSeconds": seconds})


class Refused(GitHubError):
    """GitHub answered with an error's status."""

    def __init__(self, status: int, detail: str, said: str = "") -> None:
        super().__init__(f"github_{status}", detail)
        self.status = status
        self.said = said
        self.may_pass = status >= 500


class BadToken(Refused):
    def __init__(self, detail: str, may_pass: bool = False) -> None:
        super().__init__(401, detail)
        self.may_pass = may_pass


class VersionRetired(Refused):
    """The API version that we ask for is not served. Its 410 says nothing of what was asked for."""
