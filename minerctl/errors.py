"""The one error that both programs raise."""


class MinerdError(Exception):
    """A failure with a stable `kind` for programs and a `detail` for people."""

    def __init__(self, kind: str, detail: str, data: dict[str, object] | None = None) -> None:
        super().__init__(kind, detail, data)
        self.kind = kind
        self.detail = detail
        self.data = data or {}

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


_DIRECTION_MARKS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\u2028\u2029"


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if _is_unsafe(char) else char for char in text)


def _is_unsafe(char: str) -> bool:
    return (
        char < " " or "\x7f" <= char <= "\x9f" or "\ud800" <= char <= "\udfff"
    ) or char in _DIRECTION_MARKS
