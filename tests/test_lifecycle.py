import signal
import socket
import stat
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from minerd import settings
from minerd.settings import STORE_NAMES, store_variables
from tests.support import legacy
from tests.support.daemon import CLAIMS, QUEUE, REPO, RUNS, refused
from tests.support.waiting import until


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_everything_is_private_whatever_the_umask_and_the_old_modes(unstarted):
    legacy.create(unstarted, CLAIMS)
    unstarted.path(CLAIMS).chmod(0o666)
    unstarted.state.chmod(0o755)
    daemon = unstarted.start(wrapper=("sh", "-c", 'umask 0; exec "$@"', "sh"))
    files = list(daemon.state.iterdir())
    assert len(files) == 4 * 3 + 1
    assert {mode(file) for file in files} == {0o600}
    assert mode(daemon.state) == 0o700


def test_the_stores_are_four_independent_files(unstarted):
    places = {store: unstarted.root / store / "file.db" for store in STORE_NAMES}
    variables = {store_variables(s)[n % 2]: p for n, (s, p) in enumerate(places.items())}
    daemon = unstarted.start(**variables)
    daemon.path = places.get
    for store in STORE_NAMES:
        tables = daemon.sql(store, "SELECT name FROM sqlite_master WHERE name GLOB 'miner_*'")
        assert tables == [(legacy.TABLES[store],)]
    assert [file.name for file in daemon.state.iterdir()] == ["minerd.sock"]


def test_two_settings_that_point_at_one_file_are_refused(unstarted):
    (unstarted.root / "link").symlink_to(unstarted.path(CLAIMS))
    error = unstarted.fails(program="minerd", env={"LOOPOVER_MINER_RUN_STATE_DB": "link"})
    assert "LOOPOVER_MINER_RUN_STATE_DB" in error
    assert "LOOPOVER_MINER_CLAIM_LEDGER_DB" in error


@pytest.mark.slow
@pytest.mark.parametrize("store", STORE_NAMES)
def test_a_store_that_cannot_open_is_exit_2_with_its_name(unstarted, store):
    folder = unstarted.root / "elsewhere"
    path = folder / "store.db"
    unstarted.env[store_variables(store)[0]] = str(path)
    folder.mkdir(mode=0o500)
    assert f"{path} is in a folder that is not writable" in unstarted.fails(program="minerd")
    folder.chmod(0o700)
    for content, cause in ((b"", "is empty"), (b"rubbish " * 200, "is damaged")):
        path.write_bytes(content)
        assert f"{path} {cause}" in unstarted.fails(program="minerd")
        assert path.read_bytes() == content
    path.chmod(0o400)
    plain = unstarted.run("minerd")
    assert (plain.returncode, plain.stdout) == (2, "")
    assert f"{path} is read-only" in plain.stderr
    assert not unstarted.socket.exists()


@pytest.mark.damages_stores
def test_one_stores_file_is_not_taken_for_anothers(daemon):
    daemon.stop()
    daemon.path(QUEUE).replace(daemon.path(RUNS))
    assert "has no table miner_run_state" in daemon.fails(program="minerd")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MINERD_GLOBAL_WIP", "many"),
        ("MINERD_POLL_INTERVAL", "0"),
        ("MINERD_GITHUB_API_URL", "http://github.example"),
        ("LOOPOVER_MINER_LEDGER_RETENTION_DAYS", "-1"),
    ],
)
def test_a_bad_setting_is_refused_by_name(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with refused("bad_setting", name):
        settings.load({})


def test_a_missing_token_file_or_a_wrong_flag_is_exit_2(unstarted):
    error = unstarted.fails(program="minerd", env={"GITHUB_TOKEN_FILE": "nowhere"})
    assert "GITHUB_TOKEN_FILE" in error
    assert unstarted.fails("--wrong", program="minerd").startswith("usage")


def test_a_flag_beats_a_variable_and_blank_or_unrelated_variables_are_ignored(unstarted):
    daemon = unstarted.start(
        "--global-wip=0",
        MINERD_GLOBAL_WIP="many",
        MINERD_PER_REPO_WIP=" ",
        SOMETHING_FILE="nowhere",
    )
    daemon.on("queue.add", 1)
    assert daemon.ok("queue", "next")["reason"] == "global_cap"


def test_a_second_daemon_is_refused_and_the_first_goes_on(daemon):
    other_folder = ["--state-dir", daemon.root / "other", "--socket", daemon.socket]
    for flags in ([], ["--socket", daemon.root / "other.sock"], other_folder):
        assert daemon.fails(*flags, program="minerd").startswith("already_running")
    assert daemon.ok("ping")["pid"] == daemon.process.pid


def test_a_stale_socket_is_replaced_and_another_file_is_left_alone(daemon):
    daemon.kill()
    assert daemon.socket.is_socket()
    daemon.start().stop()
    daemon.socket.write_text("precious")
    assert "is not a socket" in daemon.fails(program="minerd")
    assert daemon.socket.read_text() == "precious"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_stopping_finishes_accepted_writes_and_cleans_up(unstarted, how):
    daemon = unstarted.start(fault="hang_in_claim")
    idle, writer = daemon.raw(), daemon.raw()
    assert idle.send("ping").read()["result"]
    (daemon.root / "armed").touch()
    writer.send("claim", repoFullName=REPO, issueNumber=1)
    until((daemon.root / "hanging").exists)
    daemon.process.send_signal(how)
    assert idle.file.read() == b""
    (daemon.root / "armed").unlink()
    assert writer.read()["result"]["acquired"]
    assert daemon.process.wait(30) == 0
    assert sorted(daemon.state.iterdir()) == sorted(map(daemon.path, STORE_NAMES))
    assert daemon.sql(CLAIMS, "SELECT issue_number FROM miner_claims") == [(1,)]


def test_starting_waits_for_another_process_to_let_go_of_a_store(unstarted):
    legacy.create(unstarted, CLAIMS)
    other = unstarted.connect(CLAIMS)
    other.execute("BEGIN IMMEDIATE")
    daemon = unstarted.launch()
    open_files = Path(f"/proc/{daemon.process.pid}/fd")

    def has_it_open():
        with suppress(FileNotFoundError):  # A descriptor may close while it is being read.
            return daemon.path(CLAIMS) in map(Path.readlink, open_files.iterdir())

    until(has_it_open)
    other.execute("COMMIT")
    assert '"ok": true' in daemon.process.stdout.readline()


def test_a_very_long_state_folder_works(unstarted):
    daemon = unstarted.start(MINERD_STATE_DIR=unstarted.root / ("deep" * 40))
    assert daemon.ok("claim", f"{REPO}#1")["acquired"]
    assert daemon.stop() == 0
    long_name = {"MINERD_SOCKET": "s" * 120}
    assert "107 bytes" in daemon.fails(program="minerd", env=long_name)
    assert "107 bytes" in daemon.fails("ping", env=long_name)


def test_cron_finds_the_daemon_that_a_desktop_started(unstarted):
    daemon = unstarted.start(MINERD_STATE_DIR="", XDG_RUNTIME_DIR=unstarted.root)
    bare = ["env", "-i", f"HOME={daemon.env['HOME']}", f"PATH={daemon.env['PATH']}"]
    assert f"pid {daemon.process.pid}" in daemon.run(*bare, "minerctl", "ping").stdout
    assert (daemon.root / "home/.config/loopover-miner/minerd.sock").is_socket()


def test_a_daemon_that_is_hung_or_dies_in_mid_call_is_exit_2(unstarted):
    unstarted.state.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(unstarted.socket))
        listener.listen()
        error = unstarted.fails("claim", f"{REPO}#1", "--timeout=0.2s")
        assert error.startswith("timeout")
        assert "outcome is unknown" in error
        listener.accept()[0].close()

        def die_after_reading():
            with listener.accept()[0] as connection:
                connection.recv(1000)

        threading.Thread(target=die_after_reading).start()
        assert unstarted.fails("ping").startswith("daemon_unreachable")


def run_patched(daemon, patch, *argv):
    code = f"import sqlite3, sys; {patch}; from minerd import cli; sys.exit(cli.main())"
    return daemon.run(sys.executable, "-c", code, *argv)


def test_an_old_sqlite_is_refused_by_name_before_any_file_is_made(unstarted):
    done = run_patched(unstarted, "sqlite3.sqlite_version_info = (3, 31, 1)")
    assert done.returncode == 2
    assert "SQLite 3.31.1, and minerd needs 3.32" in done.stderr
    assert not unstarted.state.exists()


def test_another_system_is_told_so_in_one_line(unstarted):
    patch = "sys.platform = 'darwin'; sys.modules.update(fcntl=None, resource=None, uvloop=None)"
    for command in ((), ("work", "--", "true")):
        done = run_patched(unstarted, patch, *command)
        assert (done.returncode, done.stderr.count("\n"), "Linux" in done.stderr) == (2, 1, True)


def test_the_clients_among_the_commands_load_nothing_of_the_daemon(unstarted):
    absent = ("minerd.daemon", "minerd.stores", "aiosqlite", "uvloop", "jsonrpcserver")
    patch = f"sys.modules.update(dict.fromkeys({absent}))"
    for command in ("work", "mcp"):
        done = run_patched(unstarted, patch, "--socket", "work", command, "--help")
        assert done.stdout.startswith(f"usage: minerd {command}"), done
    assert {"work", "mcp"} <= set(run_patched(unstarted, patch, "--help").stdout.split())
