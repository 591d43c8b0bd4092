"""Public recordings of GitHub's replies, served to a real daemon."""

import json

import pytest

from tests.support.daemon import refused
from tests.support.github import check


@pytest.fixture
def recorded(test_data, github):
    def load(name):
        text = (test_data / "recorded-github" / f"{name}.json").read_text()
        replies = json.loads(text.replace("https://api.github.com", github.url))
        return [
            (r["status"], r["headers"], r["body"] if r["body"] is not None else b"")
            for r in replies
        ]

    return load


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("pr_open_computing", "ready"),
        ("pr_open_unstable", "ready"),
        ("pr_closed_unmerged", "closed"),
        ("pr_merged", "merged"),
    ],
)
def test_pull_requests(daemon, github, recorded, name, outcome):
    (reply,) = recorded(name)
    github.add(1)
    github.rules = {
        "/pulls/1$": reply,
        "check-runs": (200, {}, {"check_runs": [check("synthetic")]}),
    }
    payload = daemon.on("poll", 1)["payload"]
    head = reply[2]["head"]
    assert (payload["outcome"], payload["headSha"], payload["branch"]) == (
        outcome,
        head["sha"],
        head["ref"],
    )


def test_four_pages_of_check_runs_and_then_not_modified(daemon, github, recorded):
    first, *rest = recorded("check_runs_four_pages")
    github.add(1)
    github.rules = {f"&page={n}": page for n, page in enumerate(rest, 2)} | {"check-runs": first}
    result = daemon.on("poll", 1)["pollResult"]
    assert [c["conclusion"] for c in result["checks"]] == ["success"] * 8
    github.rules = {"check-runs": recorded("not_modified")[0]}
    assert daemon.on("poll", 1)["pollResult"] == result
    assert github.count("/repositories/617210/") == 6


@pytest.mark.parametrize(
    ("name", "path", "expected"),
    [
        ("combined_status_failure", "/status", ("failure", None, ["example/1"])),
        ("workflow_runs_awaiting_approval", "/actions/runs", ("pending", "awaiting_approval", [])),
        ("reviews", "/reviews", ("success", None, [])),
    ],
)
def test_statuses_workflows_and_reviews(daemon, github, recorded, name, path, expected):
    github.add(1, checks=[check("synthetic")])
    for github.rules[path] in recorded(name):
        payload = daemon.on("poll", 1)["payload"]
        failed = [failure["name"] for failure in payload["failedChecks"]]
        assert (payload["ciState"], payload["reason"], failed) == expected


def test_a_renamed_repository(daemon, github, recorded):
    moved, found = recorded("renamed_repo")
    pull = github.add(1, checks=[check("synthetic")]).body() | {"base": {"repo": found[2]}}
    github.rules = {"/pulls/1$": moved, "/repositories/1000$": (200, {}, pull)}
    assert daemon.on("poll", 1)["payload"]["outcome"] == "ready"


@pytest.mark.parametrize(
    ("index", "kind"), [(0, "github_401"), (1, "rate_limited"), (2, "github_403")]
)
def test_errors(daemon, github, recorded, index, kind):
    github.rules[""] = recorded("errors")[index]
    with refused(kind):
        daemon.on("poll", 1)
