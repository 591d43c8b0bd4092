"""`minerctl status`: on a terminal, in a pipe, and over many pages."""

import json
import re
import sys
import time
from xml.etree import ElementTree

import pytest

from minerctl import MinerdError
from minerctl.cli import main
from minerctl.cli import status as status_command
from minerctl.cli.views.status import draw
from minerctl.errors import InvalidParams
from minerctl.wire import Connection
from minerd.host.clock import timestamp
from tests import screenshot
from tests.support import legacy
from tests.support.daemon import EVENTS, REPO
from tests.support.issues import Issues
from tests.support.scene import morning
from tests.support.terminal import Terminal, on_terminal
from tests.support.waiting import until


def store_verdicts(daemon, count, failures=1, repos=3):
    failed = [{"name": f"check {n} " + "x" * 60, "detailsUrl": "u" * 90} for n in range(failures)]
    rows = [
        legacy.pr_update(
            number,
            f"acme/r{number % repos}",
            outcome="needs-work",
            ciState="failure",
            failedChecks=failed,
        )
        for number in range(1, count + 1)
    ]
    now = timestamp(int(time.time() * 1000))
    legacy.insert(daemon, EVENTS, [row | {"created_at": now} for row in rows])


@pytest.mark.slow
def test_the_screen_fits_and_puts_needs_and_agents_before_pull_requests(unstarted, github):
    daemon = morning(unstarted, github, agents=8, pulls=8)
    store_verdicts(daemon, 152)
    daemon.ok("pause", "--repo", REPO, "--note", "release freeze")
    order = ["NEEDS YOU", "WORKING", "is paused", "queue: 14 ready, 2 parked", "PULL REQUEST"]
    for columns, lines in (80, 24), (160, 45):
        text = on_terminal(daemon, "status", columns=columns, lines=lines)
        shown = text.splitlines()
        assert len(shown) == lines - 2
        assert max(map(len, shown)) <= columns
        assert sorted(order, key=text.index) == order
        assert [text.count(f"agent-{n} ") for n in range(1, 9)] == [1] * 8
        assert "done in the last 24h: 9" in text
        listed = len(re.findall(r"(?m)^acme/\w+#\d+ +needs-work", text))
        assert re.search(rf"^not shown: .*\b{158 - listed} PRs", shown[-1])
    everything = on_terminal(daemon, "status", "--all")
    assert (everything.count("acme/r"), "not shown" in everything) == (152, False)

    piped = daemon.ctl("status").stdout
    assert re.findall(r"(?m)^[A-Z]+", piped) == ["NEEDS", "PULL", "CLAIM", "QUEUE"]
    assert f"requeue {REPO}#110 --note" in on_terminal(daemon, "show", f"{REPO}#110")

    watching = Terminal(daemon, "status", "--watch", lines=24)
    until(lambda: "\x1b[J" in watching.text())
    frame = watching.text().partition("\x1b[J")[0]
    assert (frame.count("\n"), "agent-8" in frame, "not shown" in frame) == (23, True, True)

    picture = ElementTree.fromstring(screenshot.svg(Terminal(daemon, "status").finished()))
    assert {"NEEDS YOU", "agent-8"} <= {element.text for element in picture}


def test_a_pipe_is_told_how_many_items_are_held(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="t", MINERD_POLL_INTERVAL="0.1s")
    issues = github.part(Issues)
    issues.add(1, labels=["agent"])
    issues.add(2, labels=["agent"], assignees=["somebody-else"])
    daemon.on("queue.add", 2)
    assert daemon.ctl("status").stdout.endswith("\n1 queued\n")
    daemon.call("track.add", repoFullName=REPO, labels=["agent"])
    until(lambda: daemon.entries(status="held") and len(daemon.entries()) == 2)
    assert (
        "\n2 queued\n1 held; see `minerctl queue list --status held`\n"
        in daemon.ctl("status").stdout
    )


def crowd(size):
    entry = {"apiBaseUrl": "", "repoFullName": REPO, "owner": "worker", "expiresAt": None}
    entry |= {"attempts": 1, "priority": 0, "enqueuedAt": None}
    items = [entry | {"identifier": f"issue:{n + 1}"} for n in range(50)]
    need = {"kind": "parked", "repoFullName": REPO, "detail": "why\nnot", "since": None}
    need["title"] = "a title"
    row = dict.fromkeys(("lastError", "reason", "ciState", "lastPolledAt", "watched", "partial"))
    row |= {"repoFullName": REPO, "outcome": "open", "failedChecks": [], "title": "t"}
    return {
        "notices": ["a notice that is long " * 30],
        "needsYou": [need | item for item in items],
        "needsYouCount": size,
        "pauses": [{"repoFullName": REPO, "since": None, "until": None, "note": None}] * 30,
        "claims": [],
        "claimCount": size,
        "queue": {"inProgress": items, "inProgressCount": size, "next": [], "queuedCount": size},
        "rows": [row | {"prNumber": n} for n in range(size)],
        "runPortfolio": [],
    }


@pytest.mark.parametrize("room", [1, 3, 8, 12, 22, 43, 400])
def test_every_row_is_shown_or_counted_however_small_the_screen(room):
    lines = draw(crowd(500), [], False, 200, room)
    assert len(lines) <= room
    text = "\n".join(lines)
    for noun, row in ("needing you", " parked "), ("at work", " worker"), ("PRs", "  open  "):
        assert text.count(row) + int(re.search(rf"(\d+) {noun}", lines[-1])[1]) == 500
        assert text.count(row) or room < 12 or noun == "PRs"  # Their rows give way to needs.


def mixed_needs():
    """Twelve needs that stop an issue, and then twelve pull requests that can be merged."""
    kinds = ["parked"] * 3 + ["follow_up_failed"] * 4 + ["stalled"] * 5 + ["pr_can_merge"] * 12
    needs = [
        {"kind": kind, "repoFullName": REPO, "identifier": f"issue:{n}", "since": None}
        | {"title": f"Title {n}.", "detail": "which database?\x1b[2J", "prNumber": 100 + n}
        | {"url": f"https://github.com/{REPO}/pull/{100 + n}", "action": f"answer {n}."}
        for n, kind in enumerate(kinds, 1)
    ]
    status = crowd(4) | {"notices": [], "pauses": [], "needsYou": needs, "needsYouCount": 24}
    del status["queue"]["inProgress"][4:]
    return status


@pytest.mark.parametrize(("columns", "room", "titles"), [(80, 22, 8), (100, 28, 12)])
def test_questions_and_failures_keep_their_titles_while_mergeable_ones_are_folded(
    columns, room, titles
):
    lines = draw(mixed_needs(), [], False, columns, room)
    text = "\n".join(lines)
    assert (len(lines), "\x1b" in text, text.count(" worker")) == (room, False, 4)
    assert all(f"Title {n}." in text for n in range(1, titles + 1))
    assert all(words in text for words in ("/pull/101", "answer 1."))
    assert f"12 ready to merge: {REPO}#113 #114 #115" in text


def test_with_room_every_need_has_its_title_link_and_action():
    text = "\n".join(draw(mixed_needs(), [], True, 80, None))
    for n in range(1, 25):
        assert all(words in text for words in (f"Title {n}.", f"/pull/{100 + n}", f"answer {n}."))


def test_a_mistyped_track_warns_on_a_terminal_and_is_a_notice(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="test-token")
    github.part(Issues).add(1)
    assert "404" not in on_terminal(daemon, "track", REPO)
    assert "check the name" in on_terminal(daemon, "track", "acme/widgts", columns=200)
    (notice,) = daemon.call("status")["notices"]
    assert "acme/widgts" in notice
    daemon.ok("untrack", "acme/widgts")
    until(lambda: not daemon.call("status")["notices"])


def test_pages_are_joined_into_what_one_reply_would_be(daemon, monkeypatch, capsys):
    store_verdicts(daemon, 25)
    daemon.call("state.set", repoFullName="acme/no-pulls", state="idle")
    whole = {k: v for k, v in daemon.call("status").items() if k not in ("cursor", "more")}
    monkeypatch.setattr(status_command, "_ROWS_A_PAGE", 4)
    monkeypatch.setattr(sys, "argv", ["minerctl", "status", "--json"])
    assert main() == 0
    assert json.loads(capsys.readouterr().out) == {"ok": True, **whole}

    real = Connection.call

    def refusing(error, key):
        def call(self, method, params):
            if key in params:
                raise error
            return real(self, method, params)

        monkeypatch.setattr(Connection, "call", call)

    refusing(InvalidParams("invalid_params", "as the last release does"), "limit")
    assert main() == 0
    assert json.loads(capsys.readouterr().out)["rows"] == whole["rows"]
    refusing(MinerdError("store_error", "halfway"), "after")
    assert main() == 2
    assert json.loads(capsys.readouterr().out) == {"ok": False, "error": "store_error: halfway"}


@pytest.mark.slow
def test_a_large_portfolio_is_printed_whole_in_little_memory(daemon):
    store_verdicts(daemon, 2000, failures=50)
    code = "from minerctl.cli import main; main(); print(open('/proc/self/status').read())"
    printed, _, usage = daemon.run(sys.executable, "-c", code, "status", "--json").stdout.partition(
        "\n"
    )
    status = json.loads(printed)
    assert len(printed) > 32 << 20
    assert len(status["rows"]) == sum(len(repo["prs"]) for repo in status["runPortfolio"]) == 2000
    assert int(re.search(r"VmHWM:\s+(\d+)", usage)[1]) < 80 << 10
    from_python = daemon.client().status()
    assert [from_python[key] == status[key] for key in ("rows", "runPortfolio")] == [True, True]
