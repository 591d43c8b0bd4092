"""Typed parameters. The same types check each call and describe it in `rpc.discover`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from minerctl import refs
from minerd.host import processes
from minerd.stores.leases import Terms
from minerd.stores.names import Filter
from minerd.tasks.caller import Caller

Number = Annotated[int, Meta(ge=1, le=refs.MAX_NUMBER)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Seconds = Annotated[float, Meta(ge=0, le=refs.MAX_SECONDS)]
Ttl = Annotated[float, Meta(gt=0, le=refs.MAX_SECONDS)]
Limit = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Name = Annotated[str, Meta(max_length=1024)]

_parse_repo = lru_cache(maxsize=1024)(refs.parse_repo)
DEFAULT_LIMIT = 1000


def checked(name: str, parse: Callable[[str], str], text: str) -> str:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def repo_name(text: str) -> str:
    return checked("repoFullName", _parse_repo, text)


def api_url(text: str | None) -> str | None:
    return None if text is None else checked("apiBaseUrl", refs.parse_api_url, text)


def plain_name(name: str, text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError(f"{name}: it must not be blank or hold a NUL character")
    return text.strip()


def owner_name(text: str | None) -> str | None:
    return plain_name("owner", text) if text and text.strip() else None


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else max(round(seconds * 1000), 1)


class Params(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A subclass checks and normalises its own fields in `__post_init__`."""


class InRepo(Params, kw_only=True):
    repo_full_name: Name
    api_base_url: str | None = None

    def __post_init__(self) -> None:
        self.repo_full_name = repo_name(self.repo_full_name)
        self.api_base_url = api_url(self.api_base_url)


class AnyRepo(Params, kw_only=True):
    repo_full_name: Name | None = None
    api_base_url: str | None = None

    def __post_init__(self) -> None:
        if self.repo_full_name is not None:
            self.repo_full_name = repo_name(self.repo_full_name)
        self.api_base_url = api_url(self.api_base_url)

    def filter(self) -> Filter:
        return Filter(self.repo_full_name, self.api_base_url)


def terms(
    caller: Caller,
    owner: str | None,
    ttl: float | None,
    pid: int | None,
    supervisor_pid: int | None,
    namespace: str | None,
) -> Terms:
    if pid is None:
        return Terms(owner, milliseconds(ttl))
    pids = [pid] if supervisor_pid is None else [pid, supervisor_pid]
    return Terms(owner, milliseconds(ttl), pid, processes.bind(pids, caller.pid, namespace))
