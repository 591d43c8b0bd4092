"""Typed parameters. The same types check each call and describe it in `rpc.discover`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from minerctl import refs
from minerd.host import processes
from minerd.rpc import limits
from minerd.settings import Settings
from minerd.stores.leases import LeaseRequest
from minerd.stores.names import LONGEST, Filter
from minerd.stores.queue.queue_items import Key
from minerd.tasks.caller import Caller

Number = Annotated[int, Meta(ge=1, le=refs.MAX_NUMBER)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Seconds = Annotated[float, Meta(ge=0, le=refs.MAX_SECONDS)]
Ttl = Annotated[float, Meta(gt=0, le=refs.MAX_SECONDS)]
Limit = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Name = Annotated[str, Meta(max_length=LONGEST)]

_parse_repo = lru_cache(maxsize=1024)(refs.parse_repo)
DEFAULT_LIMIT = 1000


def checked(name: str, parse: Callable[[str], str], text: str) -> str:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def repo_name(text: str) -> str:
    return checked("repoFullName", _parse_repo, text)


def plain_name(name: str, text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError(f"{name}: it must not be blank or hold a NUL character")
    return text.strip()


def owner_name(text: str | None) -> str | None:
    return plain_name("owner", text) if text and text.strip() else None


def check_note(note: str | None) -> None:
    if note is not None and len(note.encode()) > limits.NOTE_BYTES:
        raise ValueError("note: it is limited to 64 KiB; shorten it")


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else max(round(seconds * 1000), 1)


class Params(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A subclass checks and normalises its own fields in `__post_init__`."""


class OnHost(Params, kw_only=True):
    api_base_url: str | None = None

    def __post_init__(self) -> None:
        if self.api_base_url is not None:
            self.api_base_url = checked("apiBaseUrl", refs.parse_api_url, self.api_base_url)

    def url(self, settings: Settings) -> str:
        """The API URL that the call names, or else the daemon's own."""
        return self.api_base_url or settings.github_api_url


class InRepo(OnHost, kw_only=True):
    repo_full_name: Name

    def __post_init__(self) -> None:
        self.repo_full_name = repo_name(self.repo_full_name)
        super().__post_init__()


class AnyRepo(OnHost, kw_only=True):
    repo_full_name: Name | None = None

    def __post_init__(self) -> None:
        if self.repo_full_name is not None:
            self.repo_full_name = repo_name(self.repo_full_name)
        super().__post_init__()

    def filter(self) -> Filter:
        return Filter(self.repo_full_name, self.api_base_url)


class OnItem(InRepo, kw_only=True):
    identifier: Name

    def key(self, settings: Settings) -> Key:
        return Key(self.repo_full_name, self.url(settings), self.identifier.strip())


class AsksForLease(Protocol):
    owner: str | None
    ttl_seconds: float | None
    pid: int | None
    supervisor_pid: int | None
    pid_namespace: str | None


def lease_request(caller: Caller, params: AsksForLease) -> LeaseRequest:
    ttl, pid, supervisor = milliseconds(params.ttl_seconds), params.pid, params.supervisor_pid
    if pid is None:
        return LeaseRequest(params.owner, ttl)
    pids = [pid] if supervisor is None else [pid, supervisor]
    identities = processes.bind(pids, caller.pid, params.pid_namespace)
    return LeaseRequest(params.owner, ttl, pid, identities, supervised=supervisor is not None)
