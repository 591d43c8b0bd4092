"""Each fault ends in a clear error, loses no acknowledged write, and passes without a restart."""

import resource
import shutil
import sys
from contextlib import closing
from datetime import datetime
from itertools import count
from pathlib import Path

import pytest

from minerctl import MinerdError
from minerd.host.clock import Clock
from minerd.sqlite import files
from minerd.sqlite.connection import connect_directly
from minerd.sqlite.schema import set_meta
from minerd.sqlite.writer import WAL_LIMIT_BYTES, Writer
from minerd.stores.claims import claims_schema
from tests.support.daemon import CLAIMS, EVENTS, REPO, refused
from tests.support.processes import descriptors
from tests.support.waiting import until


def claimed(daemon):
    return [claim["issueNumber"] for claim in daemon.client().claims()]


def claim_until_refused(daemon, said):
    for number in count(1):
        try:
            daemon.on("claim", number, note="x" * 30_000)
        except MinerdError as error:
            assert str(error).startswith(f"store_error: {daemon.path(CLAIMS)}")
            assert said in str(error)
            return list(range(1, number))


def check_recovered(daemon, acknowledged):
    daemon.on("claim", 9999)
    assert claimed(daemon) == [*acknowledged, 9999]
    assert len(daemon.events(type="claim_acquired")) == len(acknowledged) + 1
    assert claimed(daemon.restart()) == [*acknowledged, 9999]


def test_a_full_disk(unstarted):
    private = ["unshare", "--mount", "sh", "-c"]
    mount = "mkdir -p state && mount -t tmpfs -o size=6m,mode=700 none state"
    if not shutil.which("unshare") or unstarted.run(*private, mount).returncode:
        pytest.skip("a private file system cannot be mounted")
    fill = 'head -c 3000000 /dev/zero > state/ballast && exec "$@"'
    daemon = unstarted.start(
        wrapper=(*private, f"{mount} && {fill}", "sh"), MINERD_SOCKET=unstarted.root / "s"
    )
    acknowledged = claim_until_refused(daemon, "disk is full")
    assert claimed(daemon) == acknowledged != []
    assert "disk space" in daemon.fails("doctor")
    Path(f"/proc/{daemon.process.pid}/root{daemon.state}/ballast").unlink()
    daemon.on("claim", 9999)
    assert claimed(daemon) == [*acknowledged, 9999]
    assert len(daemon.events()) == len(acknowledged) + 1


def test_a_file_that_cannot_grow(daemon):
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1_000_000, unlimited[1]))
    acknowledged = claim_until_refused(daemon, "free space")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    check_recovered(daemon, acknowledged)


@pytest.mark.slow
def test_a_store_locked_by_another_process(daemon):
    daemon.on("claim", 1)
    daemon.events()
    other = daemon.connect(CLAIMS)
    other.execute("BEGIN IMMEDIATE")
    blocked = daemon.raw().send("claim", repoFullName=REPO, issueNumber=2)
    assert daemon.on("queue.add", "other-store")["entry"]
    assert daemon.call("status")["claimCount"] == 1
    assert blocked.read()["error"]["message"].startswith(f"store_busy: {daemon.path(CLAIMS)}")
    other.execute("ROLLBACK")
    check_recovered(daemon, [1])


@pytest.mark.damages_stores
def test_writing_beside_another_writer_gives_no_lock_error(daemon):
    writer = f"""if True:
        import sqlite3
        db = sqlite3.connect({str(daemon.path(CLAIMS))!r}, isolation_level=None, timeout=30)
        print(flush=True)
        for n in range(300):
            row = (None, "u", "x/y", n, "", "active", None, None)
            db.execute("INSERT INTO miner_claims VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    """
    other = daemon.spawn(sys.executable, "-c", writer)
    other.stdout.readline()
    for number in range(1, 301):
        daemon.on("claim", number, owner="a")
    assert (other.wait(), len(daemon.events())) == (0, 600)


def test_no_file_descriptors_left(daemon):
    worker, pid = daemon.spawn("sleep", 600), daemon.process.pid
    daemon.on("claim", 1, pid=worker.pid)
    _, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (descriptors(pid) + 5, hard))
    crowd = [daemon.raw() for _ in range(20)]
    assert "no file descriptors left" in daemon.fails("ping")
    daemon.on("claim", 2)
    assert daemon.call("status")["claimCount"] == 2
    for connection in crowd:
        connection.close()
    until(lambda: daemon.ctl("ping").returncode == 0)
    check_recovered(daemon, [1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["delete", "delete all", "delete wal", "replace"])
def test_a_file_deleted_or_replaced_under_the_daemon(daemon, harm):
    daemon.ok("backup", "before")
    daemon.on("claim", 1)
    path = daemon.path(CLAIMS)
    if harm == "replace":
        (daemon.root / "before" / path.name).replace(path)
    else:
        suffixes = {"delete": [""], "delete all": ["", "-wal", "-shm"], "delete wal": ["-wal"]}[
            harm
        ]
        for suffix in suffixes:
            Path(f"{path}{suffix}").unlink()
    if harm == "delete wal":  # The open WAL is written back into the file, so nothing is missing.
        until(lambda: "back in use" in daemon.log)
    else:
        for _ in range(2):
            with refused("store_error", f"{path} was deleted or replaced"):
                daemon.on("claim", 2)
        assert f"{path.name}.rescued-" in daemon.fails("doctor")
        (rescued,) = daemon.state.glob("*.rescued-*")
        rescued.replace(path)
    check_recovered(daemon, [1])


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["truncate", "copy over"])
@pytest.mark.damages_stores
def test_a_file_written_over_in_place_takes_no_more_writes(daemon, harm):
    path = daemon.path(CLAIMS)
    daemon.ok("backup", "before")
    wrong = b"" if harm == "truncate" else (daemon.root / "before" / path.name).read_bytes()
    daemon.on("claim", 1)
    daemon.restart().on("claim", 2)
    original = path.read_bytes()
    path.write_bytes(wrong)
    with refused("store_error", f"{path} was truncated or written over"):
        daemon.on("claim", 3)
    assert daemon.on("queue.add", "other-store")["entry"]
    path.write_bytes(original)
    check_recovered(daemon, [1, 2])
    daemon.on("claim", 4)
    path.write_bytes(wrong)
    assert daemon.stop() == 0
    assert path.read_bytes() == wrong


def test_another_programs_checkpoint_is_no_fault(daemon):
    for number in (1, 2):
        daemon.on("claim", number)
        daemon.sql(CLAIMS, "VACUUM")
        daemon.sql(CLAIMS, "PRAGMA wal_checkpoint(TRUNCATE)")
    check_recovered(daemon, [1, 2])


def test_another_programs_unfinished_checkpoints_are_no_fault(daemon):
    for number in range(1, 31):
        reader = daemon.connect(CLAIMS)
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM miner_claims").fetchall()
        daemon.on("claim", number, note="x" * 9000 * (number % 3))
        daemon.sql(CLAIMS, "PRAGMA wal_checkpoint(PASSIVE)")
        daemon.on("claim.renew", number, ttlSeconds=600)
        reader.close()
    check_recovered(daemon, list(range(1, 31)))


def test_a_restart_after_a_deletion_goes_on_from_the_rescued_copy(daemon):
    daemon.on("claim", 1)
    daemon.path(CLAIMS).unlink()
    check_recovered(daemon.restart(), [1])


@pytest.mark.slow
@pytest.mark.parametrize("days", [400, -400])
def test_a_clock_jump_neither_ends_nor_extends_a_lease(unstarted, days):
    daemon = unstarted.start(fault="movable_clock", LOOPOVER_MINER_LEDGER_RETENTION_DAYS=30)
    before = daemon.on("claim", 1, owner="a", ttlSeconds=3600)["claim"]["expiresAt"]
    daemon.on("claim", 2, owner="a", ttlSeconds=1)
    daemon.on("queue.add", "later")
    daemon.call("queue.next")
    daemon.on("queue.release", "later", delaySeconds=3600)
    (daemon.root / "clock").symlink_to(str(days * 86400))
    with refused("claim_held"):
        daemon.on("claim", 1, owner="b")
    assert daemon.call("queue.next")["reason"] == "delayed"
    until(lambda: daemon.claims(status="expired"))
    (held,) = daemon.claims(status="active")
    moved = datetime.fromisoformat(held["expiresAt"]) - datetime.fromisoformat(before)
    assert moved.total_seconds() == pytest.approx(days * 86400, abs=5)
    assert daemon.events()[0]["id"] == 1


@pytest.mark.slow
def test_the_wal_shrinks_after_a_long_reader_goes_away(daemon):
    reader = daemon.connect(EVENTS)
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM miner_event_ledger").fetchall()
    for _ in range(40):
        daemon.call("events.append", type="large", payload={"text": "x" * 900_000})
    wal = Path(f"{daemon.path(EVENTS)}-wal")
    assert wal.stat().st_size > 2 * WAL_LIMIT_BYTES
    reader.close()
    until(lambda: wal.stat().st_size <= WAL_LIMIT_BYTES)


@pytest.mark.parametrize("taken", ["before the stamp", "after the stamp"])
def test_a_checkpoint_that_finds_the_write_lock_taken_is_skipped_or_passive(unstarted, taken):
    path = unstarted.path(CLAIMS)
    files.prepare(path, claims_schema.SCHEMA)
    writer, other = Writer(claims_schema.SCHEMA, path, Clock()), unstarted.connect(CLAIMS)

    def lock_before(sql):
        if ("wal_checkpoint" if taken == "after the stamp" else "INSERT") in sql:
            other.execute("BEGIN IMMEDIATE")

    with closing(connect_directly(path, "mode=rw")) as tx:
        writer.start(tx)
        size = path.stat().st_size
        writer.transact(tx, lambda tx: set_meta(tx, "filler", "x" * 100_000))
        tx.set_trace_callback(lock_before)
        writer.checkpoint(tx, "TRUNCATE")
        assert other.in_transaction
        assert (path.stat().st_size > size) == (taken == "after the stamp")
        assert writer.guard.wal_size() > 100_000


def test_a_commit_listener_that_raises_is_logged_and_stops_no_write(unstarted):
    daemon = unstarted.start(fault="failing_listener")
    for number in (1, 2):
        daemon.on("queue.add", number)
        assert daemon.take(owner="a") == f"issue:{number}"
    assert len(daemon.claims(status="active")) == 2
    assert "ZeroDivisionError" in daemon.log
