import os
import shutil
import socket
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.daemon import BIN, CLAIMS, REPO
from tests.support.waiting import PATIENCE, until


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def notices(root):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(root / "notify"))
        listener.settimeout(PATIENCE)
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


def test_the_watchdog_goes_hungry_while_a_store_is_stuck(unstarted, notices):
    daemon = unstarted.start(
        fault="hang_in_claim", NOTIFY_SOCKET=notices.getsockname(), WATCHDOG_USEC=100_000
    )
    await_notice(notices, "WATCHDOG=1")
    (daemon.root / "armed").touch()
    daemon.raw().send("claim", repoFullName=REPO, issueNumber=1)
    until((daemon.root / "hanging").exists)

    def fed_during_a_wait():
        daemon.call("queue.next", waitSeconds=0.2)  # Eight feeds' worth, on the daemon's own clock.
        notices.settimeout(0)
        messages = []
        with suppress(BlockingIOError):
            while True:
                messages.append(notices.recv(1000))
        notices.settimeout(PATIENCE)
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


def test_a_call_made_during_a_restart_waits_in_systemds_socket(unstarted):
    daemon = unstarted
    daemon.state.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(daemon.socket))
        listener.listen()
        script = "exec 3<&0 0</dev/null; LISTEN_FDS=1 LISTEN_PID=$$ exec minerd"
        for number in (1, 2):
            waiting = daemon.raw().send("claim", repoFullName=REPO, issueNumber=number)
            daemon.process = daemon.spawn("sh", "-c", script, stdin=listener)
            assert waiting.read()["result"]["acquired"]
            assert len(daemon.claims()) == number
            assert daemon.stop() == 0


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
    ):
        assert line in service.splitlines()
    assert f"ListenStream={root}/50%% state/minerd.sock\nSocketMode=0600" in listener
    assert "test-token" not in service
    assert installed["commands"][-1].startswith("loginctl enable-linger ")


@needs("systemd-analyze")
def test_systemd_accepts_the_installed_and_the_shipped_units(installed, unstarted, root):
    (root / "home/.local/bin").mkdir(parents=True)
    os.symlink(BIN / "minerd", root / "home/.local/bin/minerd")
    shipped = sorted((Path(__file__).parent.parent / "systemd").iterdir())
    for units in (installed["files"], shipped):
        done = unstarted.run(
            "systemd-analyze", "--user", "verify", *units, env={"XDG_RUNTIME_DIR": str(root)}
        )
        assert (done.returncode, "minerd" in done.stderr) == (0, False), done.stderr
