"""`minerd install-service`: the shipped units, with this installation's paths and settings."""

import getpass
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from minerctl import MinerdError, paths
from minerd.settings import OPTIONS, Settings, given, store_variables
from minerd.sqlite.files import make_folder

_PACKAGE = Path(__file__).parent.parent
_MARK = "# Written by `minerd install-service`. Keep your own changes in `systemctl --user edit`.\n"


def _shipped(name: str) -> str:
    # A wheel carries the units inside the package; a checkout has them beside it.
    folder = _PACKAGE / "units" if (_PACKAGE / "units").is_dir() else _PACKAGE.parent / "systemd"
    return (folder / name).read_text()


def _literal(text: object) -> str:
    if not str(text).isprintable():
        raise MinerdError("bad_setting", f"a unit file cannot hold {text!r}; choose a plainer one")
    return str(text).replace("%", "%%")


def _quoted(text: object) -> str:
    escaped = _literal(text).replace("\\", "\\\\").replace('"', '\\"')
    return escaped if re.fullmatch(r"[\w@%+=:,./-]+", escaped) else f'"{escaped}"'


def _with(unit: str, key: str, lines: list[str]) -> str:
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
    if found := paths.variable("GITHUB_TOKEN_FILE"):
        environment[found[0]] = paths.absolute(found[1])
    return environment


def units(settings: Settings, flags: Mapping[str, str | None]) -> dict[str, str]:
    if len(os.fsencode(settings.socket)) > paths.MAX_SOCKET_PATH_BYTES:
        raise MinerdError(
            "bad_setting",
            f"systemd limits a socket's path to {paths.MAX_SOCKET_PATH_BYTES} bytes, and "
            f"{settings.socket} is longer; set MINERD_SOCKET to a shorter one, for minerctl too",
        )
    script = Path(sys.executable).with_name("minerd")
    command = [script] if script.exists() else [Path(sys.executable), Path("-m"), Path("minerd")]
    start = [f"ExecStart={' '.join(map(_quoted, command))}"]
    start += [
        f"Environment={_quoted(f'{k}={v}')}" for k, v in _environment(settings, flags).items()
    ]
    config = Path(paths.config_home(), "minerd")
    if (config / "github-token").exists():
        start.append(f"LoadCredential=github-token:{_literal(config / 'github-token')}")
    service = _with(_shipped("minerd.service"), "ExecStart", start)
    service = _with(service, "EnvironmentFile", [f"EnvironmentFile=-{_literal(config / 'env')}"])
    listen = [f"ListenStream={_literal(settings.socket)}"]
    socket = _with(_shipped("minerd.socket"), "ListenStream", listen)
    return {"minerd.service": _MARK + service, "minerd.socket": _MARK + socket}


def install(
    settings: Settings, flags: Mapping[str, str | None], dry_run: bool
) -> dict[str, list[str]]:
    folder = Path(paths.config_home(), "systemd", "user")
    written = {folder / name: text for name, text in units(settings, flags).items()}
    for path, text in () if dry_run else written.items():
        make_folder(folder)
        if path.exists() and not path.read_text(errors="replace").startswith(_MARK):
            path.rename(f"{path}.before-install")
        path.write_text(text)
    return {
        "files": list(map(str, written)),
        "commands": [
            "systemctl --user daemon-reload",
            "systemctl --user enable --now minerd.socket minerd.service",
            f"loginctl enable-linger {getpass.getuser()}",
        ],
    }
