import os
import select
import shlex
import shutil
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from minerd import settings
from minerd.admin import units
from tests.support.daemon import BIN, CHECKOUT, CLAIMS, REPO, SOURCE
from tests.support.waiting import TIMEOUT, until


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def notices(root):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(root / "notify"))
        listener.settimeout(TIMEOUT)
        yield listener


def await_notice(notices, wanted):
    before = []
    while wanted not in (message := notices.recv(1000).decode()):
        before.append(message)
    return before


def test_ready_comes_once_it_serves_and_stopping_when_it_stops(unstarted, notices):
    daemon = unstarted.launch(NOTIFY_SOCKET=notices.getsockname())
    assert "EXTEND_TIMEOUT_USEC" in await_notice(notices, "READY=1")[0]
    assert daemon.on("claim", 1)["acquired"]
    assert daemon.stop() == 0
    await_notice(notices, "STOPPING=1")


@pytest.mark.parametrize("fault", ["hang_in_claim", "stall_write_queue"])
def test_the_watchdog_is_not_fed_while_a_store_is_stuck(unstarted, notices, fault):
    daemon = unstarted.start(
        fault=fault, NOTIFY_SOCKET=notices.getsockname(), WATCHDOG_USEC=100_000
    )
    await_notice(notices, "WATCHDOG=1")
    (daemon.root / "armed").touch()
    daemon.raw().send("claim", repoFullName=REPO, issueNumber=1)
    until((daemon.root / "hanging").exists)

    def fed_during_a_wait():
        # The wait is on the daemon's own clock, and is long enough for eight notices.
        daemon.call("events.read", fromNow=True, waitSeconds=0.2)
        notices.settimeout(0)
        messages = []
        with suppress(BlockingIOError):
            while True:
                messages.append(notices.recv(1000))
        notices.settimeout(TIMEOUT)
        return messages

    fed_during_a_wait()
    assert fed_during_a_wait() == []
    (daemon.root / "armed").unlink()
    await_notice(notices, "WATCHDOG=1")


@needs("systemd-socket-activate")
def test_socket_activation(unstarted):
    daemon = unstarted
    daemon.state.mkdir()
    passed = [f"--setenv={name}" for name in daemon.env]
    daemon.launch(wrapper=("systemd-socket-activate", f"--listen={daemon.socket}", *passed))
    until(lambda: "Listening" in daemon.log)
    assert daemon.ok("claim", f"{REPO}#1")["acquired"]
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o600
    assert daemon.stop() == 0
    assert daemon.socket.is_socket()


@pytest.fixture
def activate(unstarted):
    """Holds the socket, as systemd does. Each call of it starts the daemon on that socket."""
    unstarted.state.mkdir()
    script = "exec 3<&0 0</dev/null; LISTEN_FDS=1 LISTEN_PID=$$ exec minerd"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(unstarted.socket))
        listener.listen()

        def start(**env):
            assert select.select([listener], [], [], TIMEOUT)[0], "nobody has called"
            unstarted.process = unstarted.spawn("sh", "-c", script, stdin=listener, env=env)

        yield start


def test_a_call_made_during_a_restart_waits_in_systemds_socket(unstarted, activate):
    daemon = unstarted
    for number in (1, 2):
        waiting = daemon.raw().send("claim", repoFullName=REPO, issueNumber=number)
        activate()
        assert waiting.read()["result"]["acquired"]
        assert len(daemon.claims()) == number
        assert daemon.stop() == 0


@pytest.mark.slow
def test_each_caller_learns_why_a_start_failed_until_the_cause_is_mended(unstarted, activate, root):
    daemon, corrupt = unstarted, unstarted.path(CLAIMS)
    corrupt.write_text("garbage" * 1000)
    (root / "broken").mkdir()
    (root / "broken/anyio.py").write_text("raise ImportError('No module named anyio')")
    for env, cause in (
        ({"MINERD_GLOBAL_WIP": "many"}, "bad_setting: MINERD_GLOBAL_WIP"),
        ({"PYTHONPATH": f"{root / 'broken'}:{SOURCE}"}, "anyio; install minerd again"),
        ({}, f"{corrupt} is damaged, or is no SQLite file; stop minerd, then `minerd check`"),
    ):
        silent, others = daemon.raw(), [daemon.raw().send("ping", n) for n in range(50)]
        activate(**env)
        assert cause in silent.read()["error"]["message"]
        assert [raw.read()["id"] for raw in others] == list(range(50))
        assert daemon.process.wait(TIMEOUT) == 2

    later = daemon.spawn("minerctl", "status", "--timeout=5m")
    activate()
    assert (later.wait(TIMEOUT), daemon.process.wait(TIMEOUT)) == (2, 2)
    assert f"the daemon cannot start: store_error: {corrupt}" in later.stderr.read()

    corrupt.unlink()
    waiting = daemon.raw().send("ping")
    activate()
    assert waiting.read()["result"]


@pytest.mark.slow
def test_a_start_outlasts_a_locked_store_and_tells_callers_why(unstarted):
    daemon = unstarted.start()
    assert daemon.stop() == 0
    lock = daemon.connect(CLAIMS)
    lock.execute("BEGIN IMMEDIATE")
    daemon.launch(fault="short_busy_timeout")
    until(lambda: "is locked by another process" in daemon.log)
    error = daemon.fails("ping", "--timeout=0.1")
    assert "keeps trying" in error and f"{daemon.path(CLAIMS)} is locked" in error
    lock.rollback()
    assert daemon.process.stdout.readline().startswith('{"ok": true')
    assert daemon.on("claim", 1)["acquired"]


def test_the_fleets_unit_stays_failed_after_a_mistake_in_its_command(unstarted):
    unit = (CHECKOUT / "systemd/minerd-work.service").read_text().splitlines()
    for mistake in ("--no-such-flag", "--agent=claude"):
        code = unstarted.run("minerd", "work", mistake).returncode
        assert f"RestartPreventExitStatus={code}" in unit


def test_a_crash_after_the_start_is_left_for_systemd_to_restart(unstarted, activate, root):
    crash = "from minerd.rpc.server import Server; del Server.serve"
    (root / "sitecustomize.py").write_text(crash)
    unstarted.raw()
    activate(PYTHONPATH=f"{root}:{SOURCE}")
    assert unstarted.process.wait(TIMEOUT) == 1


def test_no_limit_of_the_units_can_take_the_socket_down(installed):
    service, listener = (Path(path).read_text().splitlines() for path in installed["files"])
    assert {"StartLimitIntervalSec=0", "RestartPreventExitStatus=2"} <= set(service)
    assert "TriggerLimitIntervalSec=0" in listener


def test_a_long_purge_keeps_the_watchdog_fed(unstarted, notices):
    slowly = (
        "import sys, time; from minerd import cli; from minerd.stores import purging;"
        "purging.scrub = lambda tx: (open('hanging', 'w'), time.sleep(600));"
        "sys.argv.pop(1); sys.exit(cli.main())"
    )
    watched = {"NOTIFY_SOCKET": notices.getsockname(), "WATCHDOG_USEC": 100_000}
    daemon = unstarted.start(wrapper=(sys.executable, "-c", slowly), **watched)
    daemon.raw().send("purge", repoFullName=REPO)
    until((daemon.root / "hanging").exists)
    while select.select([notices], [], [], 0)[0]:
        notices.recv(1000)
    for _ in range(4):
        await_notice(notices, "WATCHDOG=1")


def test_logs_suit_journald_and_are_quiet(unstarted):
    log = unstarted.root / "log"
    log.touch()
    daemon = unstarted.start(JOURNAL_STREAM=f"{log.stat().st_dev}:{log.stat().st_ino}")
    daemon.on("claim", 1)
    daemon.fails("claim", "release", f"{REPO}#2")
    daemon.stop()
    assert [line.split()[0] for line in daemon.log.splitlines()] == ["<6>minerd", "<6>stopped"]


@pytest.fixture
def installed(unstarted):
    folder = unstarted.root / "home/.config"
    (folder / "minerd").mkdir(parents=True)
    (folder / "minerd/github-token").write_text("test-token")
    unstarted.env |= {
        "MINERD_STATE_DIR": str(unstarted.root / "50% state"),
        "GH_TOKEN": "test-token",
    }
    unstarted.env["LOOPOVER_MINER_CLAIM_LEDGER_DB"] = CLAIMS
    unstarted.ok("install-service", "--dry-run", program="minerd")
    assert not (folder / "systemd").exists()
    return unstarted.ok("install-service", "--global-wip=8", program="minerd")


def test_install_service_writes_real_paths_and_settings_and_no_token(installed, root):
    service, listener = (Path(path).read_text() for path in installed["files"])
    for line in (
        f"ExecStart={BIN}/minerd",
        f'Environment="MINERD_STATE_DIR={root}/50%% state"',
        f"Environment=LOOPOVER_MINER_CLAIM_LEDGER_DB={root}/{CLAIMS}",
        "Environment=MINERD_GLOBAL_WIP=8",
        f"LoadCredential=github-token:{root}/home/.config/minerd/github-token",
        r"SetCredential=github-token:\n",
    ):
        assert line in service.splitlines()
    assert f"ListenStream={root}/50%% state/minerd.sock\nSocketMode=0600" in listener
    assert "test-token" not in service
    assert installed["commands"][-1].startswith("loginctl enable-linger ")


@needs("systemd-analyze")
def test_systemd_accepts_the_installed_and_the_shipped_units(installed, unstarted, root):
    (root / "home/.local/bin").mkdir(parents=True)
    os.symlink(BIN / "minerd", root / "home/.local/bin/minerd")
    shipped = sorted((Path(__file__).parents[2] / "systemd").iterdir())
    for files in (installed["files"], shipped):
        done = unstarted.run(
            "systemd-analyze", "--user", "verify", *files, env={"XDG_RUNTIME_DIR": str(root)}
        )
        assert (done.returncode, "minerd" in done.stderr) == (0, False), done.stderr


def test_a_blank_credential_is_no_token_and_no_fault(unstarted, root):
    (root / "github-token").write_text("\n")
    assert "warn  token" in unstarted.start(CREDENTIALS_DIRECTORY=root).ctl("doctor").stdout


def install(**environment):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, str(value))
        result = units.install(settings.load({}), {}, dry_run=False)
    return Path(result["files"][0]).read_text(), " ".join(result["notes"])


def test_install_service_carries_what_reaches_github_or_says_what_it_cannot(root):
    network = {"https_proxy": "http://proxy.example:3128", "SSL_CERT_FILE": root / "ca.pem"}
    service, notes = install(**network, ALL_PROXY="socks5://me:secret@proxy.example")
    for name, value in network.items():
        assert f"Environment={name}={value}\n" in service
    assert f"Environment=PATH={root}/bin:/usr/local/bin:/usr/bin:/bin\n" in service
    assert "ALL_PROXY holds a login" in notes
    assert "secret" not in service + notes

    assert "GH_TOKEN is not copied" in install(GH_TOKEN="test-token")[1]
    (root / "bin/gh").rename(root / "snap")
    assert "`gh` is not installed" in install(PATH=root / "bin")[1]
    (root / "bin/gh").symlink_to(root / "snap")
    assert "`gh` is a snap" in install()[1]
    (root / "home/.config/minerd").mkdir()
    (root / "home/.config/minerd/env").write_text("GH_TOKEN=test-token\n")
    assert "token" not in install()[1]


@needs("systemd-analyze")
def test_the_unit_starts_from_a_folder_of_any_name(unstarted, root, monkeypatch):
    folder = root / "o'brien's \"$5\" \\ 100%"
    folder.mkdir()
    (folder / "minerd").write_text("#!/bin/sh\necho started $#")
    (folder / "minerd").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(folder / "python"))
    service, _ = install()
    written = sorted((root / "home/.config/systemd/user").iterdir())
    verify = ("systemd-analyze", "--user", "verify", *written)
    done = unstarted.run(*verify, env={"XDG_RUNTIME_DIR": str(root)})
    assert (done.returncode, "minerd" in done.stderr) == (0, False), done.stderr
    command = service.partition("ExecStart=")[2].partition("\n")[0]
    words = shlex.split(command.replace("%%", "%").replace("$$", "$"))
    assert unstarted.run(*words).stdout == "started 0\n"
