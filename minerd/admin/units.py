"""`minerd install-service`: the shipped units, with this installation's paths and settings."""

import getpass
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from minerctl import MinerdError, paths
from minerd.github.token import token_variables
from minerd.host.folders import make_folder
from minerd.settings import OPTIONS, Settings, given, store_variables

_PACKAGE = Path(__file__).parent.parent
_HEADER = (
    "# Written by `minerd install-service`. Keep your own changes in `systemctl --user edit`.\n"
)
_SYSTEMD_PATH = "/usr/local/bin:/usr/bin:/bin"
_PROXIES = [
    spelling
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
    for spelling in (name, name.lower())
]
_PATH_VARIABLES = (
    "GITHUB_TOKEN_FILE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GH_CONFIG_DIR",
    "XDG_CONFIG_HOME",
)


def _shipped(name: str) -> str:
    # A wheel carries the units inside the package; a checkout has them beside it.
    folder = _PACKAGE / "units" if (_PACKAGE / "units").is_dir() else _PACKAGE.parent / "systemd"
    return (folder / name).read_text()


def _escaped(text: object) -> str:
    if not str(text).isprintable():
        raise MinerdError("bad_setting", f"a unit file cannot hold {text!r}; choose a plainer one")
    return str(text).replace("%", "%%")


def _quoted(text: object) -> str:
    escaped = _escaped(text).replace("\\", "\\\\").replace('"', '\\"')
    return escaped if re.fullmatch(r"[\w@%+=:,./-]+", escaped) else f'"{escaped}"'


def _replace_key(unit: str, key: str, lines: list[str]) -> str:
    return re.sub(rf"^{key}=.*$", lambda _: "\n".join(lines), unit, count=1, flags=re.MULTILINE)


def _environment(settings: Settings, flags: Mapping[str, str | None]) -> dict[str, object]:
    """Every setting that was given. A token is never among them, only the name of its file."""
    environment: dict[str, object] = {
        "MINERD_STATE_DIR": settings.state_dir,
        "MINERD_SOCKET": settings.socket,
    }
    for name, path in settings.store_paths.items():
        if paths.variable(*store_variables(name)):
            environment[store_variables(name)[0]] = path
    for option in OPTIONS:
        if found := given(option, flags):
            environment[option.variable] = found[1]
    for name in _PATH_VARIABLES:
        if found := paths.variable(name):
            environment[name] = ":".join(map(paths.absolute, found[1].split(":")))
    for name in _PROXIES:
        if (found := paths.variable(name)) and not _holds_login(found[1]):
            environment[name] = found[1]
    if (gh := _gh()) and not _is_snap(gh) and str(gh.parent) not in _SYSTEMD_PATH.split(":"):
        environment["PATH"] = f"{gh.parent}:{_SYSTEMD_PATH}"
    return environment


def _holds_login(proxy: str) -> bool:
    return "@" in proxy


def _gh() -> Path | None:
    found = shutil.which("gh")
    return Path(paths.absolute(found)) if found else None


def _is_snap(program: Path) -> bool:
    return program.resolve().name == "snap" or program.is_relative_to("/snap")


def _notes(settings: Settings) -> list[str]:
    """A note for each thing that works in this shell and would not work in the unit."""
    config = Path(paths.config_home(), "minerd")
    try:
        lines = (config / "env").read_text(errors="replace").splitlines()
    except OSError:
        lines = []
    in_env_file = {line.partition("=")[0].strip() for line in lines}
    notes = [
        f"{name} holds a login, so it is not copied into the unit; set it in {config / 'env'}"
        for name in _PROXIES
        if _holds_login(os.environ.get(name, "")) and name not in in_env_file
    ]
    variables = token_variables(settings.github_api_url)
    if (
        in_env_file & {*variables, "GITHUB_TOKEN_FILE"}
        or paths.variable("GITHUB_TOKEN_FILE")
        or (config / "github-token").exists()
    ):
        return notes
    remedy = f"put a token in {config / 'github-token'} (mode 0600), and run this again"
    if found := paths.variable(*variables):
        notes.append(f"{found[0]} is not copied into the unit; {remedy}")
    elif (gh := _gh()) is None:
        notes.append(f"the daemon will have no token, and `gh` is not installed; {remedy}")
    elif _is_snap(gh):
        notes.append(f"`gh` is a snap, which cannot run in the unit's sandbox; {remedy}")
    return notes


def _start_command() -> str:
    script = Path(sys.executable).with_name("minerd")
    words = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "minerd"]
    if re.search(r"""['"\\$]""", words[0]):  # systemd refuses these in a program's path.
        words = ["/bin/sh", "-c", 'exec "$0" "$@"', *words]
    return " ".join(_quoted(word.replace("$", "$$")) for word in words)


def units(settings: Settings, flags: Mapping[str, str | None]) -> dict[str, str]:
    if len(os.fsencode(settings.socket)) > paths.MAX_SOCKET_PATH_BYTES:
        raise MinerdError(
            "bad_setting",
            f"systemd limits a socket's path to {paths.MAX_SOCKET_PATH_BYTES} bytes, and "
            f"{settings.socket} is longer; set MINERD_SOCKET to a shorter one, for minerctl too",
        )
    start = [f"ExecStart={_start_command()}"]
    start += [
        f"Environment={_quoted(f'{name}={value}')}"
        for name, value in _environment(settings, flags).items()
    ]
    config = Path(paths.config_home(), "minerd")
    if (config / "github-token").exists():
        start.append(f"LoadCredential=github-token:{_escaped(config / 'github-token')}")
        # Without a fallback, a missing file stops the unit. A blank token counts as none.
        start.append(r"SetCredential=github-token:\n")
    service = _replace_key(_shipped("minerd.service"), "ExecStart", start)
    service = _replace_key(
        service, "EnvironmentFile", [f"EnvironmentFile=-{_escaped(config / 'env')}"]
    )
    listen = [f"ListenStream={_escaped(settings.socket)}"]
    socket = _replace_key(_shipped("minerd.socket"), "ListenStream", listen)
    return {"minerd.service": _HEADER + service, "minerd.socket": _HEADER + socket}


def install(
    settings: Settings, flags: Mapping[str, str | None], dry_run: bool
) -> dict[str, list[str]]:
    folder = Path(paths.config_home(), "systemd", "user")
    written = {folder / name: text for name, text in units(settings, flags).items()}
    if not dry_run:
        make_folder(folder)
        for path, text in written.items():
            if path.exists() and not path.read_text(errors="replace").startswith(_HEADER):
                path.rename(f"{path}.before-install")
            path.write_text(text)
    return {
        "files": list(map(str, written)),
        "notes": _notes(settings),
        "commands": [
            "systemctl --user daemon-reload",
            "systemctl --user enable --now minerd.socket minerd.service",
            f"loginctl enable-linger {getpass.getuser()}",
        ],
    }
