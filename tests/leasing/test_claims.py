import json
import os
import shutil
import subprocess

import pytest

from tests.support import legacy
from tests.support.daemon import CLAIMS, REPO, refused
from tests.support.waiting import is_running, until


def test_a_repeated_claim_changes_nothing(daemon):
    first = daemon.on("claim", 1, note="first")
    again = daemon.on("claim", 1, note="second")
    assert (first["acquired"], again["acquired"]) == (True, False)
    assert daemon.claims() == [first["claim"]] == [again["claim"]]
    assert first["claim"] | {"owner": None, "token": None, "expiresAt": None} == first["claim"]
    assert daemon.event_types() == ["claim_acquired"]


def test_a_released_claim_is_claimed_again_under_its_id_with_a_larger_token(daemon):
    first = daemon.on("claim", 1, owner="a", note="first")["claim"]
    assert daemon.on("claim.release", 1, owner="a")["claim"]["status"] == "released"
    with refused("claim_not_found"):
        daemon.on("claim.release", 1, owner="a")
    second = daemon.restart().on("claim", 1, owner="b", note="second")["claim"]
    assert (second["id"], second["note"], second["owner"]) == (first["id"], "second", "b")
    assert second["token"] > first["token"]


def test_of_processes_that_race_for_an_issue_one_wins(daemon):
    racers = [
        daemon.spawn("minerctl", "claim", f"{REPO}#1", "--owner", n, "--json") for n in "abcdef"
    ]
    results = [json.loads(racer.communicate()[0]) for racer in racers]
    (winner,) = [result["claim"] for result in results if result["ok"]]
    for error in (result["error"] for result in results if not result["ok"]):
        assert error.startswith("claim_held")
        assert f"by {winner['owner']} until {winner['expiresAt']}" in error


def test_an_owner_and_no_owner_are_different_claimants(daemon):
    daemon.on("claim", 1)
    daemon.on("claim", 2, owner="a")
    with refused("claim_held"):
        daemon.on("claim", 1, owner="a")
    with refused("claim_held"):
        daemon.on("claim", 2)


def test_every_spelling_is_one_claim_and_the_first_is_kept(daemon, github):
    daemon.on("claim", 1, "Acme/W")
    for repo in ("acme/w", "ACME/w.git", "git@github.com:acme/w.git"):
        assert not daemon.on("claim", 1, repo, apiBaseUrl=github.url.upper() + "/")["acquired"]
    assert daemon.on("claim", 2, "acme/w")["claim"]["repoFullName"] == "Acme/W"
    assert daemon.on("claim", 1, "acme/w", apiBaseUrl="https://ghe.example/api/v3")["acquired"]
    assert daemon.ok("purge", "--repo", "ACME/W")["stores"][1] == {"store": CLAIMS, "purged": 3}


@pytest.mark.parametrize("twin", ["Acme/Widgets", "acme/widgets.git"])
def test_an_issue_is_held_if_either_stored_twin_is_active(daemon, github, twin):
    place = {"api_base_url": github.url + "/", "issue_number": 1}
    legacy.insert(
        daemon, CLAIMS, [place | {"status": "released"}, place | {"repo_full_name": twin}]
    )
    with refused("claim_held"):
        daemon.on("claim", 1, owner="a")
    daemon.on("claim.release", 1)
    assert daemon.on("claim", 1, owner="a")["acquired"]
    assert len(daemon.claims()) == 2


def test_only_the_holder_may_release_or_renew(daemon):
    stale = daemon.on("claim", 1, owner="a")["claim"]["token"]
    daemon.on("claim.release", 1, token=stale)
    held = daemon.on("claim", 1, owner="a", ttlSeconds=600)["claim"]
    for stranger in ({}, {"owner": "b"}):
        with refused("claim_held"):
            daemon.on("claim.release", 1, **stranger)
        with refused("lease_lost"):
            daemon.on("claim.renew", 1, **stranger)
    for method in ("claim.release", "claim.renew"):
        with refused("lease_lost"):
            daemon.on(method, 1, owner="a", token=stale)
    renewed = daemon.on("claim.renew", 1, token=held["token"], ttlSeconds=7200)["claim"]
    assert renewed["expiresAt"] > held["expiresAt"]
    assert renewed["token"] == held["token"]
    daemon.on("claim.release", 1, force=True)
    assert daemon.event_types() == ["claim_acquired", "claim_released"] * 2


def test_a_claim_expires_with_nobody_asking(daemon):
    daemon.on("claim", 1, owner="a", ttlSeconds=0.1)
    until(lambda: daemon.sql(CLAIMS, "SELECT status FROM miner_claims") == [("expired",)])
    assert daemon.events(type="claim_expired")[0]["payload"]["owner"] == "a"


def test_what_ran_out_while_the_daemon_was_down_has_expired_when_it_is_back(daemon):
    daemon.on("claim", 1, owner="a", ttlSeconds=600)
    kept = daemon.on("claim", 2, owner="a", ttlSeconds=600)["claim"]
    daemon.kill()
    daemon.sql(CLAIMS, "UPDATE minerd_leases SET expires_at = 1 WHERE issue_number = 1")
    assert daemon.start().claims(status="active") == [kept]


def test_reclaim_expires_old_claims_and_spares_leases(daemon):
    legacy.insert(daemon, CLAIMS, [{"issue_number": 1, "claimed_at": "2020-01-01T00:00:00.000Z"}])
    daemon.on("claim", 2)
    daemon.on("claim", 3, owner="a")
    assert [c["issueNumber"] for c in daemon.ok("claim", "reclaim")["reclaimed"]] == [1]
    assert [c["issueNumber"] for c in daemon.call("claim.reclaim", maxAgeMs=0)["reclaimed"]] == [2]
    assert [claim["status"] for claim in daemon.claims()] == ["expired", "expired", "active"]


def test_listing_filters_and_pages(daemon):
    for number in range(1, 6):
        daemon.on("claim", number, "a/b" if number % 2 else "c/d", owner=f"o{number % 3}")
    daemon.on("claim.release", 5, "a/b", force=True)

    def numbers(**filters):
        return [claim["issueNumber"] for claim in daemon.claims(**filters)]

    assert numbers(repoFullName="A/B") == [1, 3, 5]
    assert numbers(repoFullName="a/b", status="active") == [1, 3]
    assert numbers(owner="o1") == [1, 4]
    assert numbers(after=daemon.call("claim.list", limit=2)["cursor"]) == [3, 4, 5]
    assert daemon.call("claim.list", limit=5)["cursor"] is None


def test_the_cap_on_claims_holds_when_claims_share_a_commit(unstarted):
    daemon = unstarted.start(MINERD_MAX_CLAIMS_PER_REPO=3)
    racers = [daemon.raw() for _ in range(12)]
    for number, racer in enumerate(racers, 1):
        racer.send("claim", repoFullName=REPO, issueNumber=number)
    kinds = [racer.read().get("error", {}).get("data", {}).get("kind") for racer in racers]
    assert (kinds.count(None), kinds.count("claim_cap_reached")) == (3, 9)
    assert daemon.on("claim", 1, "other/repo")["acquired"]


def test_bad_numbers_are_refused_and_nothing_is_stored(daemon):
    for text in ("9007199254740993", "0x10", "1e3", "0", "-1", "1.5", "\u0661"):
        assert "number" in daemon.fails("claim", REPO, text)
    for text in ("9007199254740993", "0x10", "1e3"):
        assert "number" in daemon.fails("queue", "add", REPO, text)
        with refused("invalid_params", "identifier"):
            daemon.on("queue.add", f"issue:{text}")
    for value in (2**31, 0, 1e3, "1", True):
        with refused("invalid_params", "issueNumber"):
            daemon.on("claim", value)
    assert daemon.claims() == daemon.entries() == []


def test_a_pid_lease_outlives_a_restart_and_ends_with_its_process(daemon):
    worker = daemon.spawn("sleep", 600)
    held = daemon.on("claim", 1, owner="a", pid=worker.pid)["claim"]
    assert (held["pid"], held["expiresAt"]) == (worker.pid, None)
    daemon.kill()
    assert daemon.start().claims() == [held]
    worker.kill()  # Not reaped: a zombie holds nothing.
    until(lambda: not is_running(worker.pid))
    until(lambda: daemon.claims(status="expired"))
    with refused("invalid_params", "no running process"):
        daemon.on("claim", 1, pid=worker.pid)


def test_a_claim_can_be_taken_the_moment_its_process_has_died(daemon):
    daemon.on("queue.add", 1)
    worker = daemon.spawn("sleep", 600)
    daemon.call("queue.next", owner="a", pid=worker.pid)
    worker.kill()
    worker.wait()
    assert daemon.on("claim", 1, owner="b")["acquired"]
    assert daemon.event_types("claim") == ["claim_acquired", "claim_expired", "claim_acquired"]


@pytest.mark.parametrize("forged", ["processes || '0'", "'another-boot-' || processes"])
def test_a_reused_pid_or_a_reboot_keeps_nothing_alive(daemon, forged):
    daemon.on("claim", 1, owner="a", pid=os.getpid())
    daemon.stop()
    daemon.sql(CLAIMS, f"UPDATE minerd_leases SET processes = {forged}")
    assert daemon.start().claims()[0]["status"] == "expired"


def test_a_pid_from_another_machine_is_refused(daemon):
    with refused("invalid_params", "another pid namespace.*--ttl"):
        daemon.on("claim", 1, pid=os.getpid(), pidNamespace="elsewhere/1")


def test_a_pid_from_another_namespace_is_not_mistaken_for_ours(daemon):
    unshare = ["unshare", "--pid", "--fork"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("pid namespaces are not available")
    unsaid = json.dumps({"repoFullName": REPO, "issueNumber": 1, "pid": 1, "pidNamespace": None})
    for argv in (["claim", f"{REPO}#1", "--pid", "1"], ["call", "claim", unsaid]):
        assert "another pid namespace" in daemon.run(*unshare, "minerctl", *argv).stderr
    assert daemon.claims() == []


def test_a_dry_run_predicts_success_and_failure(daemon):
    predicted = daemon.on("claim", 1, owner="a", dryRun=True)
    assert (predicted["outcome"], predicted["acquired"], daemon.claims()) == ("dry_run", True, [])
    assert daemon.on("claim", 1, owner="a")["claim"]["token"] == predicted["claim"]["token"]
    with refused("claim_held"):
        daemon.on("claim", 1, owner="b", dryRun=True, waitSeconds=600)
    assert daemon.on("claim.release", 1, force=True, dryRun=True)["claim"]["status"] == "released"
    assert daemon.event_types() == ["claim_acquired"]
