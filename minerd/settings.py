"""The daemon's settings: a flag beats a variable, and a bad value is refused by name."""

import ipaddress
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from minerctl import MinerdError, paths, refs

PUBLIC_API_URL = "https://api.github.com"
STORE_NAMES = ("run-state", "claim-ledger", "portfolio-queue", "event-ledger")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _github_url(text: str) -> str:
    url = refs.parse_api_url(text)
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0:
        raise ValueError("it needs a host, and a port from 1 to 65535 if it has one")
    if parts.scheme == "http" and not is_loopback(parts.hostname):
        raise ValueError("plain http would expose the token; use https, or a loopback address")
    return url


def _at_least_one(text: str) -> int:
    if (count := refs.parse_count(text)) < 1:
        raise ValueError("it must be 1 or more")
    return count


def _interval(text: str) -> float:
    if (seconds := refs.parse_duration(text)) <= 0:
        raise ValueError("it must be longer than 0s")
    return seconds


def _globs(text: str) -> tuple[str, ...]:
    return tuple(glob.strip() for glob in text.split(",") if glob.strip())


def _days(text: str) -> float:
    try:
        return _interval(f"{text}d") / 86400
    except ValueError:
        raise ValueError(f"{refs.quoted(text)} is not a number of days above 0") from None


@dataclass(frozen=True)
class Option:
    field: str
    parse: Callable[[str], object]
    metavar: str
    help: str
    prefix: str = "MINERD_"

    @property
    def flag(self) -> str:
        return "--" + self.field.replace("_", "-")

    @property
    def variable(self) -> str:
        return self.prefix + self.field.upper()


_LEDGER_PREFIX = "LOOPOVER_MINER_LEDGER_"
OPTIONS = (
    Option("github_api_url", _github_url, "URL", f"GitHub's API ({PUBLIC_API_URL})"),
    Option("global_wip", refs.parse_count, "N", "most items in progress (unlimited)"),
    Option("per_repo_wip", refs.parse_count, "N", "the same, for each repository (unlimited)"),
    Option("max_claims_per_repo", refs.parse_count, "N", "most claims in a repository (unlimited)"),
    Option("max_failures", _at_least_one, "N", "failures in a row that park an item (5)"),
    Option("poll_interval", _interval, "DURATION", "how often running CI is polled (30s)"),
    Option("no_checks_grace", refs.parse_duration, "DURATION", "wait for a first check (5m)"),
    Option("ignore_checks", _globs, "GLOBS", "optional checks that do not count, by commas"),
    Option("retention_days", _days, "DAYS", "delete events older than this (off)", _LEDGER_PREFIX),
    Option(
        "retention_max_rows", _at_least_one, "N", "keep only this many events (off)", _LEDGER_PREFIX
    ),
)


@dataclass(frozen=True)
class Settings:
    state_dir: Path
    socket: Path
    store_paths: Mapping[str, Path]
    github_api_url: str = PUBLIC_API_URL
    global_wip: int | None = None
    per_repo_wip: int | None = None
    max_claims_per_repo: int | None = None
    max_failures: int = 5
    poll_interval: float = 30.0
    no_checks_grace: float = 300.0
    ignore_checks: tuple[str, ...] = ()
    retention_days: float | None = None
    retention_max_rows: int | None = None

    @property
    def scratch_folder(self) -> Path:
        """Where SQLite's temporary files go: beside the event ledger, the largest store."""
        return self.store_paths["event-ledger"].resolve().parent


def store_variables(name: str) -> tuple[str, str]:
    suffix = f"_MINER_{name.upper().replace('-', '_')}_DB"
    return "LOOPOVER" + suffix, "GITTENSORY" + suffix


def given(option: Option, flags: Mapping[str, str | None]) -> tuple[str, str] | None:
    """The flag or variable that set this option, and its text."""
    if text := (flags.get(option.field) or "").strip():
        return option.flag, text
    return paths.variable(option.variable)


def load(flags: Mapping[str, str | None]) -> Settings:
    values: dict[str, Any] = {}
    for option in OPTIONS:
        if found := given(option, flags):
            source, text = found
            try:
                values[option.field] = option.parse(text)
            except ValueError as error:
                name = source if source == option.variable else f"{source} ({option.variable})"
                raise MinerdError("bad_setting", f"{name}: {error}") from None
    state_dir = Path(paths.state_dir(flags.get("state_dir")))
    socket = Path(paths.socket_path(flags.get("socket"), flags.get("state_dir")))
    return Settings(state_dir, socket, _store_paths(state_dir), **values)


def _store_paths(state_dir: Path) -> dict[str, Path]:
    store_paths: dict[str, Path] = {}
    sources: dict[object, str] = {}
    for name in STORE_NAMES:
        found = paths.variable(*store_variables(name))
        path = Path(paths.absolute(found[1])) if found else state_dir / f"{name}.sqlite3"
        source = found[0] if found else f"the default for {store_variables(name)[0]}"
        other = sources.setdefault(_file_identity(path), source)
        if other != source:
            raise MinerdError(
                "bad_setting",
                f"{other} and {source} both point at {path}; give each store a file of its own",
            )
        store_paths[name] = path
    return store_paths


def _file_identity(path: Path) -> object:
    """A value that is equal for two paths that lead to one file, even through links."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
