"""Parsers for what people type: repositories, issues, numbers, durations and API URLs.

Each parser raises `ValueError` with a message for the user.
"""

MAX_NUMBER = 2**31 - 1
MAX_SECONDS = 100 * 365 * 86400

_OWNER_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")
_NAME_CHARACTERS = _OWNER_CHARACTERS | {"."}
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


def _is_digits(text: str) -> bool:
    return text.isascii() and text.isdigit()


def _is_decimal(text: str) -> bool:
    return _is_digits(text.replace(".", "", 1))


def parse_number(text: str) -> int:
    """An issue or pull request number."""
    digits = text.strip().removeprefix("#")
    if _is_digits(digits) and len(digits) <= 20 and 1 <= int(digits) <= MAX_NUMBER:
        return int(digits)
    raise ValueError(f"{quoted(text)} is not a number from 1 to {MAX_NUMBER} in decimal digits")


def parse_count(text: str) -> int:
    digits = text.strip()
    if _is_digits(digits) and len(digits) <= 18:
        return int(digits)
    raise ValueError(f"{quoted(text)} is not a whole number, 0 or more")


def parse_priority(text: str) -> float:
    if _is_decimal(text.strip()) and len(text) <= 30:
        return float(text)
    raise ValueError(f"{quoted(text)} is not a priority; use a number, 0 or more, such as 2.5")


def parse_duration(text: str) -> float:
    """Seconds in `90`, `0.5s`, `15m`, `14d` or `1h30m`."""
    rest = text.strip().lower()
    if _is_decimal(rest):
        rest += "s"
    seconds = 0.0
    for unit, length in _UNIT_SECONDS.items():
        amount, found, tail = rest.partition(unit)
        if found and _is_decimal(amount):
            seconds += float(amount) * length
            rest = tail
    if rest or not text.strip():
        raise ValueError(f"{quoted(text)} is not a duration; use 90s, 15m, 2h, 14d or 1h30m")
    if seconds > MAX_SECONDS:
        raise ValueError(f"{quoted(text)} is too long; the limit is 100 years")
    return seconds


def _url_path(text: str) -> list[str] | None:
    """The path segments of a web or clone URL; None if `text` is no URL."""
    scheme, found, rest = text.partition("://")
    first = text.partition("/")[0]
    if found and scheme.lower() in ("https", "http", "ssh", "git"):
        path = rest.partition("/")[2]
    elif "@" in first and ":" in first:
        path = text.partition(":")[2]
    elif first.lower() in ("github.com", "www.github.com"):
        path = text.partition("/")[2]
    else:
        return None
    return path.partition("#")[0].partition("?")[0].strip("/").split("/")


def parse_repo(text: str) -> str:
    """`owner/repo`, from that or from a clone URL."""
    segments = _url_path(text.strip()) or text.strip().removesuffix("/").split("/")
    if len(segments) == 2:
        owner, name = segments
        while name.lower().endswith(".git"):
            name = name[:-4]
        if (
            0 < len(owner) <= 39
            and 0 < len(name) <= 100
            and _OWNER_CHARACTERS.issuperset(owner)
            and _NAME_CHARACTERS.issuperset(name)
            and name not in (".", "..")
        ):
            return f"{owner}/{name}"
    raise ValueError(f"{quoted(text)} is not a repository; use owner/repo or its clone URL")


def is_whole_ref(text: str) -> bool:
    """Whether this one word is meant to name both a repository and a number."""
    segments = _url_path(text.strip())
    return "#" in text if segments is None else len(segments) > 2


def is_pull_url(text: str) -> bool:
    segments = _url_path(text.strip()) or []
    return len(segments) >= 4 and segments[2].lower() in ("pull", "pulls")


def parse_ref(text: str) -> tuple[str, int]:
    """`owner/repo#N`, or the URL of an issue or a pull request."""
    segments = _url_path(text.strip())
    if segments is None and "#" in text:
        repo, _, number = text.partition("#")
        return parse_repo(repo), parse_number(number)
    if segments and len(segments) >= 4 and segments[2].lower() in ("issues", "pull", "pulls"):
        return parse_repo("/".join(segments[:2])), parse_number(segments[3])
    raise ValueError(
        f"{quoted(text)} is not an issue or a pull request; "
        "use owner/repo N, owner/repo#N or its URL"
    )


def take_ref(words: list[str]) -> tuple[str, int]:
    """Remove one REF, of one word or two, from the front of `words`."""
    if not words:
        raise ValueError("an issue or a pull request is missing; use owner/repo#N or its URL")
    first = words.pop(0)
    if is_whole_ref(first) or not words:
        return parse_ref(first)
    return parse_repo(first), parse_number(words.pop(0))


def looks_like_number(text: str) -> bool:
    """Whether this is a number or was meant as one, such as `12`, `0x10`, `1e3` or `-1`."""
    for convert in (float, lambda digits: int(digits, 0)):
        try:
            convert(text.removeprefix("#"))
        except ValueError:
            continue
        return any(char.isdigit() for char in text)
    return False


def number_in(identifier: str, prefix: str) -> int | None:
    """Return N if `identifier` is exactly `prefix` followed by a valid number N."""
    digits = identifier.removeprefix(prefix)
    if digits != identifier and _is_digits(digits) and len(digits) <= 10 and digits[0] != "0":
        return int(digits) if int(digits) <= MAX_NUMBER else None
    return None


def parse_api_url(text: str) -> str:
    """An API URL with its scheme and host in lower case, and no trailing slash."""
    scheme, _, rest = text.strip().partition("://")
    host, slash, path = rest.partition("/")
    scheme = scheme.lower()
    host = host.lower().removesuffix(":443" if scheme == "https" else ":80")
    if (
        scheme not in ("http", "https")
        or not host
        or len(text) > 2000
        or not (rest.isascii() and rest.isprintable())
        or any(char in rest for char in "@?# \\")
    ):
        # The text is left out, since it may hold a password.
        raise ValueError(
            "not an API URL; use a form like https://api.github.com, with no user name or query"
        )
    return f"{scheme}://{host}{slash}{path}".rstrip("/")


def web_url(api_url: str) -> str:
    """The address of the web site that belongs to a GitHub API."""
    api_url = api_url.rstrip("/")
    if api_url.endswith("/api/v3"):
        return api_url.removesuffix("/api/v3")
    return api_url.replace("://api.", "://", 1)
