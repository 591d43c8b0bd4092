"""The error that both programs raise, and a type for each kind that a caller treats differently."""


class MinerdError(Exception):
    """A failure with a stable `kind` for programs and a `detail` for people."""

    def __init__(self, kind: str, detail: str, data: dict[str, object] | None = None) -> None:
        super().__init__(kind, detail, data)
        self.kind = kind
        self.detail = detail
        self.data = data or {}

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


class Unavailable(MinerdError):
    """The daemon is away or slow, or a store is locked. The same call may work in a moment."""


class Overloaded(MinerdError):
    """A store failed, as on a full disk, or a limit was exceeded. A person may have to act."""


class LeaseLost(MinerdError):
    """The caller does not hold the lease."""

    @property
    def given_up(self) -> bool:
        """Whether the holder ended a supervised lease itself."""
        return bool(self.data.get("givenUp"))


class NotFound(MinerdError):
    """There is no such claim or item."""


class InvalidParams(MinerdError):
    """The daemon rejected a parameter."""


class ChecksFailed(MinerdError):
    """The doctor found a fault. `data["checks"]` has all its findings."""


_TYPES: dict[str, type[MinerdError]] = {
    "daemon_unreachable": Unavailable,
    "timeout": Unavailable,
    "store_busy": Unavailable,
    "store_error": Overloaded,
    "limit_exceeded": Overloaded,
    "lease_lost": LeaseLost,
    "claim_not_found": NotFound,
    "queue_entry_not_found": NotFound,
    "invalid_params": InvalidParams,
    "doctor_failed": ChecksFailed,
}


def error_of(kind: str, detail: str, data: dict[str, object] | None = None) -> MinerdError:
    """Build the error of the subclass that belongs to this kind."""
    return _TYPES.get(kind, MinerdError)(kind, detail, data)


_JOINERS = "\u200c\u200d"
"""These are invisible but not escaped, since Persian, Indic scripts and emoji need them."""


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal, forge a line or hide in a name."""
    if text.isprintable():
        return text
    from unicodedata import category

    return "".join(
        ascii(char)[1:-1]
        if category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") and char not in _JOINERS
        else char
        for char in text
    )
