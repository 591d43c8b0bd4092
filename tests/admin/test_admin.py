import os
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from minerd.admin import purge
from minerd.host import folders
from minerd.settings import STORE_NAMES
from minerd.stores import purging
from tests.support import legacy
from tests.support.daemon import CLAIMS, EVENTS, QUEUE, REPO, refused
from tests.support.github import check
from tests.support.issues import Issues
from tests.support.waiting import until


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if path.is_file()
    }


def fill(daemon, github, repo):
    github.add(7, repo, checks=[check("test")])
    daemon.call("state.set", repoFullName=repo, state="idle")
    for number in (1, 2):
        daemon.on("queue.add", number, repo)
        daemon.call("queue.next", repoFullName=repo, owner="a")
    daemon.on("queue.release", 2, repo, owner="a", delaySeconds=600)
    daemon.on("queue.add", 3, repo)
    bound = {"pid": os.getpid(), "supervisorPid": os.getppid(), "log": True}
    log = Path(daemon.call("queue.next", repoFullName=repo, owner="a", **bound)["log"])
    log.parent.mkdir(parents=True)
    log.write_text(f"cloning {repo}")
    daemon.on("queue.park", 3, repo, force=True, note=f"ask about {repo}")
    daemon.call("queue.pause", repoFullName=repo)
    daemon.on("poll", 7, repo)
    daemon.on("watch.add", 7, repo)


@pytest.mark.damages_stores
def test_the_doctor_passes_a_healthy_daemon_and_warns_of_what_is_only_odd(daemon):
    legacy.insert(
        daemon, CLAIMS, [{"issue_number": 1}, {"issue_number": 1, "repo_full_name": REPO.upper()}]
    )
    checks = {check["name"]: check for check in daemon.ok("doctor")["checks"]}
    assert all(check["ok"] for check in checks.values())
    assert checks["token"]["warning"]
    assert REPO.upper() in checks["claim-ledger spellings"]["detail"]
    daemon.path(QUEUE).chmod(0o644)
    assert (
        f"permissions: other users have access; run `chmod 600 {daemon.path(QUEUE)}`"
        in daemon.fails("doctor")
    )
    assert "FAIL  portfolio-queue permissions" in daemon.ctl("doctor").stdout


def test_the_doctor_warns_of_a_track_that_cannot_be_read(daemon, github):
    github.rules["/issues"] = (404, {}, {})
    daemon.call("track.add", repoFullName=REPO, labels=["agent"])
    error = until(lambda: daemon.call("track.list")["tracks"][0]["lastError"])
    finding = daemon.call("doctor")["checks"][-1]
    assert finding == {"name": f"track {REPO}", "ok": True, "detail": error, "warning": True}


def test_the_doctor_names_the_tokens_source_and_quota(unstarted):
    text = unstarted.start(GITHUB_TOKEN="test-token").ctl("doctor").stdout
    assert "from GITHUB_TOKEN" in text
    assert "5000 of 5000 requests left" in text
    assert "test-token" not in text


@pytest.mark.damages_stores
def test_check_changes_nothing_and_finds_damage(unstarted):
    daemon = unstarted
    daemon.ok("check", program="minerd")
    assert not daemon.state.exists()
    daemon.start()
    legacy.insert(daemon, CLAIMS, ({"issue_number": number} for number in range(1, 500)))
    daemon.stop()
    before = contents(daemon.state)
    daemon.ok("check", program="minerd")
    assert contents(daemon.state) == before
    with open(daemon.path(CLAIMS), "r+b") as file:
        file.seek(-20_000, os.SEEK_END)
        file.write(b"\xff" * 20_000)
    error = daemon.fails("check", program="minerd")
    assert error.startswith(
        f"doctor_failed: claim-ledger integrity: {daemon.path(CLAIMS)} is damaged"
    )
    assert "minerd restore" in error


@pytest.mark.slow
def test_a_restore_brings_the_backup_back_and_voids_every_older_token(daemon, github):
    fill(daemon, github, REPO)
    kept = daemon.on("claim", 5, owner="a")["claim"]
    events = daemon.events()
    assert (
        len(daemon.ok("backup", "copy")["files"])
        == len(list((daemon.root / "copy").iterdir()))
        == 4
    )
    assert "never overwritten" in daemon.fails("backup", "copy")
    later = daemon.on("claim", 6, owner="a")["claim"]
    cursor = daemon.events()[-1]["id"]
    assert daemon.fails("restore", "copy", program="minerd").startswith("already_running")
    daemon.kill()
    old = {
        path.name: data
        for path, data in contents(daemon.state).items()
        if path.name.endswith((".sqlite3", "-wal"))
    }
    daemon.ok("restore", "copy", "--dry-run", program="minerd")
    daemon.ok("restore", "copy", program="minerd")
    (aside,) = daemon.state.glob("before-restore-*")
    assert old.items() <= {path.name: data for path, data in contents(aside).items()}.items()
    assert daemon.start().events() == events
    with refused("lease_lost"):
        daemon.on("claim.renew", 5, token=kept["token"])
    assert daemon.on("claim", 6, owner="b")["claim"]["token"] > later["token"]
    assert [event["type"] for event in daemon.events(after=cursor)] == ["claim_acquired"]
    daemon.on("queue.done", 1, owner="a")
    assert [claim["issueNumber"] for claim in daemon.claims(status="active")] == [5, 6]
    assert daemon.row(7)["watched"]
    status = daemon.call("status")
    assert (len(status["pauses"]), status["needsYouCount"]) == (1, 1)


def test_a_restore_over_garbage_still_voids_older_tokens(daemon):
    daemon.ok("backup", "copy")
    token = daemon.on("claim", 1, owner="a")["claim"]["token"]
    daemon.stop()
    daemon.path(CLAIMS).write_text("garbage")
    daemon.ok("restore", "copy", program="minerd")
    assert daemon.start().on("claim", 1, owner="b")["claim"]["token"] > token


@pytest.mark.slow
@pytest.mark.parametrize("left", [b"garbage" * 1000, b"", None], ids=["corrupt", "empty", "gone"])
def test_a_follower_misses_nothing_after_a_restore_over_a_lost_ledger(daemon, left):
    daemon.ok("backup", "copy")
    legacy.insert(daemon, EVENTS, [legacy.event("lost")] * 50)
    cursor = daemon.events()[-1]["id"]
    daemon.stop()
    daemon.path(EVENTS).unlink() if left is None else daemon.path(EVENTS).write_bytes(left)
    daemon.ok("restore", "copy", program="minerd")
    legacy.insert(daemon.start(), EVENTS, [legacy.event("new")] * 60)
    assert len(daemon.events(after=cursor)) == 60
    daemon.ok("doctor")


@pytest.mark.slow
@pytest.mark.parametrize("corrupt", [None, QUEUE])
def test_a_restore_names_running_agents_and_their_items_wait_for_them(daemon, corrupt):
    agents = [daemon.spawn("sleep", "600") for _ in range(3)]
    terms = [{"owner": "a", "pid": one.pid, "supervisorPid": one.pid} for one in agents]
    for number in (1, 2, 3):
        daemon.on("queue.add", number)
    daemon.call("queue.next", **terms[0])
    daemon.ok("backup", "copy")
    daemon.call("queue.next", **terms[1])
    daemon.on("claim", 3, **terms[2])
    daemon.stop()
    if corrupt:
        daemon.path(corrupt).write_text("garbage" * 1000)
    named = daemon.ok("restore", "copy", "--dry-run", program="minerd")["stillRunning"]
    assert [line.split(" and ")[0] for line in named] == [
        f"{REPO}#{number}, by process {agent.pid}" for number, agent in enumerate(agents, 1)
    ]
    assert named[1] in daemon.run("minerd", "restore", "copy").stdout
    daemon.start()
    for number, agent in enumerate(agents, 1):
        assert daemon.call("queue.next", owner="a")["entry"] is None
        agent.kill()
        taken = daemon.call("queue.next", owner="b", waitSeconds=20)["entry"]
        assert taken["identifier"] == f"issue:{number}"


@pytest.mark.damages_stores
def test_the_doctor_checks_our_own_tables_and_rebuild_mends_the_derived_ones(daemon):
    daemon.on("queue.add", 1)
    for harm in ("DELETE FROM minerd_pending", "UPDATE minerd_counts SET size = 9"):
        daemon.sql(QUEUE, harm)
        assert "queue index: " in daemon.fails("doctor")
        daemon.ok("rebuild")
        daemon.call("doctor")
    assert daemon.call("queue.next")["entry"]
    daemon.stop()
    daemon.sql(QUEUE, "DROP TABLE minerd_fleets")
    assert "has lost its table minerd_fleets" in daemon.fails("check", program="minerd")


def test_a_large_purge_makes_its_scratch_copy_beside_the_stores(unstarted, root):
    (elsewhere := root / "elsewhere").mkdir()
    daemon, count = unstarted.start(SQLITE_TMPDIR=elsewhere), 2 * purging.BATCH
    legacy.insert(daemon, QUEUE, ({"identifier": f"issue:{n + 1}"} for n in range(count)))
    legacy.insert(daemon, EVENTS, [legacy.event(repo="acme/kept", text="x" * 100_000)] * 100)
    untouched = elsewhere.stat().st_mtime_ns
    assert daemon.call("purge", repoFullName=REPO)["totalPurged"] == 2 * count
    assert elsewhere.stat().st_mtime_ns == untouched
    assert (daemon.entries(), daemon.events(repo=REPO)) == ([], [])


def test_room_for_a_purge_is_twice_the_store(root, monkeypatch):
    (store := root / "store").write_bytes(bytes(1000))
    for free, is_enough in (1999, False), (2000, True):
        monkeypatch.setattr(folders, "free_bytes", lambda _, free=free: free)
        assert (purge.lack_of_room(store, root) is None) == is_enough


def test_stopping_lets_a_backup_finish(unstarted):
    hurried = (
        "import runpy, sys; from minerd.rpc import server; server._STOP_SECONDS = 0;"
        "sys.argv = sys.argv[2:]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    daemon = unstarted.start(fault="hang_in_backup", wrapper=("python", "-c", hurried))
    (daemon.root / "armed").touch()
    caller = daemon.raw().send("backup", dir=str(daemon.root / "copy"))
    until((daemon.root / "hanging").exists)
    daemon.process.terminate()
    assert caller.file.read() == b""
    (daemon.root / "armed").unlink()
    assert daemon.process.wait() == 0
    assert len(list(daemon.root.glob("copy/*.sqlite3"))) == 4


def test_tokens_stay_exact_in_json_however_often_they_are_reissued(daemon):
    daemon.on("claim", 1, owner="a")
    tokens = []
    for folder in ("first", "second"):
        daemon.ok("backup", folder)
        daemon.stop()
        daemon.ok("restore", folder, program="minerd")
        tokens.append(daemon.start().claims()[0]["token"])
    assert tokens[0] < tokens[1] < tokens[0] * 1.01 < 2**53


def test_a_purge_of_one_host_spares_the_others(daemon):
    daemon.on("claim", 1)
    daemon.on("claim", 2, apiBaseUrl="https://ghe.example")
    daemon.call("queue.pause", repoFullName=REPO)
    assert (
        daemon.ok("purge", "--repo", REPO, "--api-base-url=https://ghe.example")["totalPurged"] == 1
    )
    assert [claim["issueNumber"] for claim in daemon.claims()] == [1]
    assert daemon.call("status")["pauses"]


def test_a_bad_backup_is_refused_before_anything_moves(daemon):
    daemon.ok("backup", "copy")
    assert "not a writable folder" in daemon.fails("backup", "log/inside")
    daemon.stop()
    before, file = contents(daemon.state), daemon.root / "copy" / f"{EVENTS}.sqlite3"
    os.truncate(file, 10_000)
    assert f"{file} is damaged" in daemon.fails("restore", "copy", program="minerd")
    file.unlink()
    assert f"{file} is missing" in daemon.fails("restore", "copy", program="minerd")
    assert contents(daemon.state) == before


def test_writes_go_on_during_a_backup(unstarted):
    daemon = unstarted.start(fault="hang_in_backup")
    daemon.on("claim", 1)
    (daemon.root / "armed").touch()
    backup = daemon.raw().send("backup", dir=str(daemon.root / "copy"))
    until((daemon.root / "hanging").exists)
    daemon.on("claim", 2)
    assert len(daemon.events()) == 2
    (daemon.root / "armed").unlink()
    assert backup.read()["result"]
    daemon.stop()
    daemon.ok("restore", "copy", program="minerd")
    assert len(daemon.start().claims()) == len(daemon.events()) == 1


def test_a_purge_leaves_no_bytes_and_spares_the_rest(daemon, github):
    fill(daemon, github, "Secret/project")
    fill(daemon, github, REPO)
    kept = daemon.call("status", repoFullName=REPO)["claims"], daemon.entries(repoFullName=REPO)
    predicted = daemon.ok("purge", "--repo", "secret/PROJECT", "--dry-run")
    purged = daemon.ok("purge", "--repo", "secret/PROJECT")
    assert purged["stores"] == predicted["stores"]
    assert [store["store"] for store in purged["stores"] if store["purged"]] == list(STORE_NAMES)
    assert (daemon.call("status")["claims"], daemon.entries()) == kept
    assert {event["repoFullName"] for event in daemon.events()} == {REPO}
    for data, _ in contents(daemon.state).values():
        assert b"secret/project" not in data.lower()
    assert len(list(daemon.state.glob("logs/*"))) == 1
    assert daemon.ok("purge", "--repo", "secret/project")["totalPurged"] == 0
    daemon.ok("doctor")


def test_tracking_is_counted_restored_and_purged(unstarted, github):
    daemon, repo = unstarted.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL="0.05s"), "a/secret"
    github.part(Issues).add(1, repo=repo, labels=["agent"], title="A secret plan")
    daemon.call("track.add", repoFullName=repo, labels=["agent"])
    until(lambda: daemon.entries() and daemon.metric("minerd_followed_issues") == 1)
    daemon.call("backup", dir=str(daemon.root / "copy"))
    daemon.stop()
    daemon.ok("restore", "copy", program="minerd")
    daemon.start().call("doctor")
    daemon.call("purge", repoFullName=repo, apiBaseUrl="https://ghe.example")
    daemon.call("purge", repoFullName=repo, dryRun=True)
    assert daemon.metric("minerd_tracks") == 1
    daemon.call("purge", repoFullName=repo.upper())
    assert not daemon.call("events.read", fromNow=True, waitSeconds=0.3)["events"]
    assert (daemon.call("track.list")["tracks"], daemon.entries()) == ([], [])
    for path in daemon.state.glob("*.sqlite3*"):
        assert b"secret" not in path.read_bytes(), path


def test_an_interrupted_purge_can_be_run_again(unstarted, github):
    daemon = unstarted.start(fault="die_before_scrubbing")
    fill(daemon, github, "secret/project")
    (daemon.root / "armed").touch()
    assert daemon.fails("purge", "--repo", "secret/project").startswith("daemon_unreachable")
    assert any(b"secret/project" in data for data, _ in contents(daemon.state).values())
    daemon.process.wait()
    daemon.start().ok("purge", "--repo", "secret/project")
    assert not any(b"secret/project" in data for data, _ in contents(daemon.state).values())


def test_metrics(daemon, github):
    fill(daemon, github, REPO)
    daemon.call("events.append", type='a"b\\c\nd\x1b')
    daemon.call("fleet.report", name="f", pid=os.getpid(), jobs=1, state="resting")
    text = daemon.ctl("metrics").stdout
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert "\x1b" not in text
    assert samples["loopover_miner_events_total", 'a"b\\c\nd\\x1b'] == 1
    assert samples["loopover_miner_portfolio_queue_items", "in_progress"] == 1
    assert samples["loopover_miner_portfolio_queue_oldest_in_progress_lease_age_seconds",] > 0
    assert samples["minerd_rpc_calls_total", "queue.next", "ok"] == 3
    assert samples["minerd_rpc_duration_seconds_bucket", "+Inf", "queue.next"] == 3
    assert samples["minerd_leases", CLAIMS] == 1
    assert samples["minerd_needs_you", "parked"] == samples["minerd_pauses",] == 1
    assert samples["minerd_items_set_aside", "delayed"] == 1
    assert samples["minerd_fleets", "resting"] == 1
    assert samples["minerd_polls_total", "ok"] >= 1
    assert samples["minerd_github_quota_limit",] == 5000
    assert samples["minerd_store_bytes", EVENTS] > 0
    assert "events_total" not in daemon.ctl("queue", "metrics").stdout
    assert "events_total" in daemon.ctl("ledger", "metrics").stdout
    legacy.insert(daemon, EVENTS, (legacy.event(f"type {n}") for n in range(3000)))
    lines = [x for x in daemon.ctl("ledger", "metrics").stdout.splitlines() if x[0] != "#"]
    assert (len(lines), sum(float(x.split()[-1]) for x in lines)) == (1001, len(daemon.events()))
