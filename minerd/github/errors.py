"""The ways in which a request fails, as far as a caller treats them differently."""

from minerctl import MinerdError


class GitHubError(MinerdError):
    transient = False
    """Whether the same request may succeed later without any change on our side."""


class Unreachable(GitHubError):
    """No usable reply came."""

    transient = True

    def __init__(self, detail: str) -> None:
        super().__init__("github_unreachable", detail)


class TimedOut(Unreachable):
    """No reply came in time."""


class QueryTooLarge(TimedOut):
    """GitHub gave up on a GraphQL query. A smaller one may succeed."""


class QueryRejected(Unreachable):
    """GraphQL gave errors and no data. `messages` holds the text of all the errors."""

    def __init__(self, detail: str, messages: str) -> None:
        super().__init__(detail)
        self.messages = messages


class ListTooLong(Unreachable):
    """A list has more pages than its reader allows."""


class Misconfigured(Unreachable):
    """A certificate or proxy setting prevents the connection until somebody corrects it."""

    transient = False


class RateLimited(GitHubError):
    transient = True

    def __init__(self, detail: str, seconds: int) -> None:
        super().__init__("rate_limited", detail, {"retryAfterSeconds": seconds})


class Refused(GitHubError):
    """GitHub answered with an error status. `github_message` is its own explanation."""

    def __init__(self, status: int, detail: str, github_message: str = "") -> None:
        super().__init__(f"github_{status}", detail)
        self.status = status
        self.github_message = github_message
        self.transient = status >= 500


class BadToken(Refused):
    def __init__(self, detail: str, transient: bool = False) -> None:
        super().__init__(401, detail)
        self.transient = transient


class VersionRetired(Refused):
    """GitHub does not serve our API version. This 410 does not mean that a resource is gone."""
