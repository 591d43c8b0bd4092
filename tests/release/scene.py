"""A tracked repository on the stand-in for GitHub, built alike for recording and for the tests."""

from tests.support.github import check
from tests.support.issues import Issues

TRACKED = "acme/gears"
SETTINGS = {"GH_TOKEN": "test-token", "MINERD_POLL_INTERVAL": "0.1s"}
IN_ROUND, ROUND_QUEUED, CAN_MERGE, HELD, BLOCKER, NO_PR = 1, 2, 3, 4, 5, 6
"""The issues, named for the state that the release left them in."""
RUNNING, AT_LIMIT, AT_MAX_LAUNCHES = 11, 18, 19
"""The untracked issues that a fleet has launched an agent on."""
WORKSPACE = "/srv/workspaces/issue-18"
CI_STATES = {IN_ROUND: "failure", ROUND_QUEUED: "failure", CAN_MERGE: "success"}


def add_issues(github):
    issues = github.part(Issues)
    for number in CI_STATES:
        issues.add(number, TRACKED, labels=["agent"])
    issues.add(HELD, TRACKED, labels=["agent"])
    issues.add(NO_PR, TRACKED)


def block(github):
    issues = github.part(Issues)
    issues.get(TRACKED, HELD).blocked_by = [issues.add(BLOCKER, TRACKED)]


def open_pull(github, issue_number):
    """The commit and the check get fixed ids, so that the stored ones match them in any run."""
    issues, number = github.part(Issues), 100 + issue_number
    pull = github.add(number, TRACKED)
    pull.sha = f"{number:040x}".replace("0", "a")
    pull.checks = [check("unit", CI_STATES[issue_number]) | {"id": 10**6 + number}]
    github.heads[pull.sha] = pull
    issues.get(TRACKED, issue_number).closed_by.append(pull)
    return pull


def as_recorded(github):
    """Put GitHub in the state that the release last saw. Returns each issue's pull request."""
    add_issues(github)
    block(github)
    return {number: open_pull(github, number) for number in CI_STATES}
