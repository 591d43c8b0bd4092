"""The sandbox: the arguments and the environment with which bubblewrap runs a command.

It starts from an empty file system, and shows the folders that are needed. The private ones are
covered too, in case they lie inside a folder that is shown.
"""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from minerctl import paths
from minerd.fleet.program import Command

_SYSTEM = ("usr", "etc", "opt", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
_NEIGHBOURS = ("lib", "lib64", "libexec", "include", "pyvenv.cfg", "versions", "version", "pyenv.d")
"""What the programs in a `bin` or `shims` folder expect to find beside it."""
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_VARIABLES = {
    *("PATH", "LANG", "LANGUAGE", "TZ", *_CA_VARIABLES),
    *(*_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES)),
    *("MINERD_REPO", "MINERD_ISSUE", "MINERD_IDENTIFIER", "MINERD_ATTEMPT", "MINERD_OWNER"),
    *("MINERD_PR", "MINERD_BRANCH", "MINERD_HEAD_REPO", "MINERD_ASK_FILE"),
}
_EMPTY: tuple[str, ...] = ("--tmpfs",)
SHARE_HINT = "if a program or a file is missing in the sandbox, name its folder with --share"


def data_folder() -> Path:
    return Path(paths.absolute(paths.setting("XDG_DATA_HOME") or "~/.local/share"), "minerd")


class Place(NamedTuple):
    """A workspace, as the sandbox needs to know it."""

    path: Path
    objects: Path
    """The mirror's objects, which the checkout borrows."""
    identity: Mapping[str, str]
    """The variables that give git the user's name and address."""


class Sandbox(NamedTuple):
    shares: list[str]
    passed: list[str]
    """The names of `--pass-env`."""
    private: list[str]
    """The state folder, the socket and the workspaces' folder."""

    @property
    def home(self) -> Path:
        return data_folder().resolve() / "home"

    def by_hand(self) -> list[str]:
        """The words that run a command in this sandbox from a terminal."""
        shares = [word for path in self.shares for word in ("--share", path)]
        passed = [word for name in self.passed for word in ("--pass-env", name)]
        return ["minerd", "sandbox", *shares, *passed, "--"]

    def login_line(self, login_command: str) -> str:
        return f"{shlex.join(self.by_hand())} {login_command}"

    def command(
        self,
        argv: list[str],
        place: Place | None,
        prefixes: tuple[str, ...] = (),
        *,
        has_own_terminal: bool = False,
    ) -> Command:
        """`prefixes` begin the names of further variables that the command may see."""
        self.home.mkdir(0o700, parents=True, exist_ok=True)
        # bwrap itself gets only these, since its own environment can be read in /proc.
        variables = {
            name: value
            for name, value in os.environ.items()
            if name in _VARIABLES or name in self.passed or name.startswith(("LC_", *prefixes))
        }
        variables.update(place.identity if place else {}, HOME=str(self.home))
        # Python looks under the home for what `pip install --user` has put on the PATH.
        local = Path.home() / ".local"
        if str(local / "bin") in os.get_exec_path() and any(local.glob("lib/python*")):
            variables.setdefault("PYTHONUSERBASE", str(local))
        arguments = [
            *("bwrap", "--unshare-all", "--share-net", "--cap-drop", "ALL", "--die-with-parent"),
            # A session of its own keeps the command from typing into the user's terminal.
            *(() if has_own_terminal else ("--new-session",)),
            *(word for mount in self._mounts(place) for word in mount),
            *("--chdir", str(place.path if place else self.home)),
        ]
        # Unlike bwrap, env exits 126 or 127 for a program that it cannot start.
        return Command([*arguments, "--", "/usr/bin/env", "--", *argv], variables, True)

    def _mounts(self, place: Place | None) -> list[tuple[str, ...]]:
        """A deeper mount goes on top of a shallower one, so the most specific path decides."""
        user_home = Path.home().resolve()
        ours = [path.resolve() for path in (data_folder(), *map(Path, self.private))]
        system = [Path("/", name) for name in _SYSTEM]
        mounts: dict[Path, tuple[str, ...]] = {
            path: ("--symlink", os.readlink(path)) if path.is_symlink() else _shown(path)
            for path in system
        }
        mounts |= {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",)}
        # The root is the home of a user who has none.
        mounts |= dict.fromkeys({Path("/tmp"), user_home} - {Path("/")}, _EMPTY)
        named = ["/etc/resolv.conf", *(os.getenv(name, "") for name in _CA_VARIABLES), *self.shares]
        wanted = {Path(name) for name in named if os.path.isabs(name)}
        wanted.update(_programs(user_home, ours))
        for path in sorted({*ours, *wanted, *(path.resolve() for path in wanted)} - {*system}):
            around = next((mounts[folder] for folder in path.parents if folder in mounts), _EMPTY)
            is_visible = around != _EMPTY
            if path not in ours and not is_visible:
                mounts[path] = _shown(path)
            elif path in ours and is_visible and path.exists():
                mounts[path] = _EMPTY if path.is_dir() else ("--ro-bind", os.devnull)
        mounts[self.home] = ("--bind", str(self.home))
        if place:
            mounts[place.objects] = _shown(place.objects)
            mounts[place.path] = ("--bind", str(place.path))
        return [(*mounts[path], str(path)) for path in sorted(mounts)]


def _shown(path: Path) -> tuple[str, ...]:
    return "--ro-bind-try", str(path)


def _programs(user_home: Path, ours: list[Path]) -> Iterator[Path]:
    """Yield the PATH's folders, the programs that their links lead to, and what those need."""

    def is_allowed(path: Path) -> bool:
        real = path.resolve()
        # An agent can write to our own folders, so a link there must not be followed.
        is_ours = any(real.is_relative_to(own) or path.is_relative_to(own) for own in ours)
        return not (is_ours or user_home.is_relative_to(real) or real == Path("/tmp"))

    pending = [Path(os.path.normpath(entry)) for entry in os.get_exec_path() if entry[:1] == "/"]
    seen = set()
    while pending:
        path = pending.pop()
        # Most links of /usr stay inside it, and following them all would be slow.
        is_system_program = (
            str(path).startswith("/usr/") and not path.is_symlink() and path.is_file()
        )
        if path in seen or is_system_program or not (os.path.exists(path) and is_allowed(path)):
            continue
        seen.add(path)
        yield path
        yield from (p for p in path.parents if p.name == "node_modules" and is_allowed(p))
        if path.is_dir():
            pending += _links_in(path)
            if path.name in ("bin", "shims") and path.parent.resolve() != user_home:
                yield from filter(is_allowed, (path.with_name(name) for name in _NEIGHBOURS))
        else:
            pending += [_target_of(str(path))] if path.is_symlink() else []
            pending += [path.parent] if path.parent.name in ("bin", "shims") else []


def _target_of(link: str) -> Path:
    folder = os.path.realpath(os.path.dirname(link))
    return Path(os.path.normpath(os.path.join(folder, os.readlink(link))))


def _links_in(folder: Path) -> Iterator[Path]:
    """Yield where the folder's links lead, if that is to a program."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and os.path.isfile(entry) and os.access(entry, os.X_OK):
                yield _target_of(entry.path)
