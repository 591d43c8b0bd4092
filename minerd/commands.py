"""What `minerd` does in its own process: serve, `check`, `restore` and `install-service`."""

import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import anyio
import msgspec

from minerctl import paths
from minerctl.errors import printable
from minerd import daemon
from minerd.admin import doctor
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.host.lock import lock_state_folder
from minerd.host.systemd import Systemd
from minerd.settings import Settings, load

Flags = Mapping[str, Any]


def run(flags: Flags, systemd: Systemd) -> None:
    settings = load(flags)
    if flags["command"] is None:
        _serve(settings, flags, systemd)
    elif flags["command"] == "check":
        anyio.run(_check, settings, flags)
    else:
        _restore_or_install(settings, flags)


def _print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(msgspec.to_builtins(result)), flush=True)


def _serve(settings: Settings, flags: Flags, systemd: Systemd) -> None:
    def announce() -> None:
        if flags.get("json"):
            _print_json({"ok": True, "socket": str(settings.socket), "pid": os.getpid()})

    anyio.run(daemon.serve, settings, systemd, announce, backend_options={"use_uvloop": True})


async def _check(settings: Settings, flags: Flags) -> None:
    from minerctl.cli.views import show

    github = GitHub(settings.github_api_url, Clock())
    try:
        findings = await doctor.examine(settings, github, live=False)
    finally:
        await github.aclose()
    if not flags.get("json"):
        show("doctor", {"checks": msgspec.to_builtins(findings)}, params={})
    doctor.raise_on_failure(findings)
    if flags.get("json"):
        _print_json({"ok": True, "checks": findings})


def _restore_or_install(settings: Settings, flags: Flags) -> None:
    # These are imported here, so that they take none of the serving daemon's memory.
    from minerd.admin import units
    from minerd.admin.restore import restore

    dry_run = flags["dry_run"]
    if flags["command"] == "restore":
        untouched = dry_run and not settings.state_dir.exists()
        with nullcontext() if untouched else lock_state_folder(settings.state_dir):
            result = restore(settings, Path(paths.absolute(flags["dir"])), Clock(), dry_run)
    else:
        result = units.install(settings, flags, dry_run)
    if flags.get("json"):
        _print_json({"ok": True, **result, **({"outcome": "dry_run"} if dry_run else {})})
        return
    headings = {
        "files": "Would write:" if dry_run else "Wrote:",
        "movedAside": "The old files would go to:" if dry_run else "The old files are kept as:",
        "stillRunning": "Still running, though their leases end here. Their items wait for them:",
        "notes": "Note:",
        "commands": "Then run:",
    }
    for key, heading in headings.items():
        if result.get(key):
            print(heading, *(f"  {printable(line)}" for line in result[key]), sep="\n")
