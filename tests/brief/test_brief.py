"""`brief`, from a real daemon and the stand-in for GitHub."""

import asyncio
import itertools
import json
import re
import threading
from types import SimpleNamespace

import pytest

from minerd.brief import service
from minerd.github.failures import LOG_BYTES
from minerd.stores.queue.queue_items import Key
from tests.support import simulation
from tests.support.agent import agent_of
from tests.support.briefs import parts
from tests.support.daemon import REPO, refused
from tests.support.github import check, comment, review, status, thread, workflow
from tests.support.github.words import LogHost, Words, annotation
from tests.support.issues import Issues
from tests.support.job_logs import EXIT, chatter, job, pytest_run, step
from tests.support.waiting import TIMEOUT, until

TOKEN = "test-token"
AWAY = 503, {}, b"<html>Unavailable</html>"
ISSUE = "The total is off by one.\r\n\r\n```python\r\ntotal([1, 2])\r\n```\r\n# Orders\r\n"


@pytest.fixture
def daemon(unstarted):
    yield unstarted.start(GH_TOKEN=TOKEN)
    assert "Traceback" not in unstarted.log


@pytest.fixture
def log_host():
    with LogHost() as host:
        yield host


def brief(daemon, identifier="issue:1", **params):
    return daemon.call("brief", repoFullName=REPO, identifier=identifier, **params)["text"]


def quoted(text):
    """Each quotation's text, with the line that says whose it is."""
    return {words: source for source, words in parts(text)[1]}


def link(daemon, github, **pull):
    github.part(Issues).add(
        1, title="Fix `total`", body=ISSUE, author="reporter", association="NONE"
    )
    found = github.add(7, **pull)
    daemon.on("queue.add", 1)
    daemon.on("watch.add", 7, issueNumber=1)
    until(lambda: daemon.row(7)["outcome"])
    return found


def failing(github, name, log=None, **more):
    run = check(name, "failure", **more)
    github.part(Words).logs[run["id"]] = log
    return run


def test_a_later_round_tells_the_whole_story(daemon, github, log_host):
    words = github.part(Words)
    unit = failing(github, "unit (3.11)", log_host.put(job(pytest_run(50))))
    twin = failing(github, "unit (3.14)", job(pytest_run(50, seconds="9.50")))
    cover = failing(github, "coverage", app="codecov") | {"output": {"summary": "Down by 2%"}}
    words.annotations[unit["id"]] = [
        annotation("Process completed with exit code 1.", ".github"),
        annotation("sum is wrong", "src/sum.py", 9),
    ]
    words.comments[REPO, 1] = [comment("maintainer", "Keep the old name.")]
    words.comments[REPO, 7] = [comment("github-actions[bot]", "Preview is up.", "NONE")]
    link(
        daemon,
        github,
        checks=[unit, twin, cover, check("lint")],
        statuses=[status("deploy", "error") | {"description": "No such bucket"}],
        reviews=[review("maintainer", "CHANGES_REQUESTED", body="Add a test.")],
        threads=[
            thread(comment("maintainer", "Rename this."), path="a.py", line=14)
            | {"start_line": 12},
            thread(comment("maintainer", "Moved since."), path="b.py", line=3, outdated=True),
            thread(comment("maintainer", "Settled."), resolved=True),
        ],
        fields={"mergeable": False},
    )
    token = daemon.call("queue.next", owner="first", log=True)["entry"]["token"]
    daemon.on("queue.release", 1, token=token, exitCode=3, note="Ran out of ideas", backoff=False)

    done = daemon.ctl("run", "--next", "--", "minerctl", "brief")
    assert done.returncode == 0, done
    text, said = done.stdout, quoted(done.stdout)
    assert "Title: `` Fix `total` ``" in text
    assert (
        "`reporter`, who is not known to be able to push" in said[ISSUE.replace("\r", "").strip()]
    )
    assert "Pull request #7 from the branch `fix/7` into `main` is open." in text
    assert "- The branch conflicts with its base.\n- 4 checks failed." in text
    assert "at `src/sum.py` line 9" in said["sum is wrong"]
    assert "`coverage`" in said["Down by 2%"] and "`deploy`" in said["No such bucket"]
    assert text.count("E       assert 4 == 3") == 1 and "the same failure as check 3's" in text
    assert "`maintainer`, who requested changes" in said["Add a test."]
    assert re.search(r"Thread on `a.py` lines 12-14\n\nBy `maintainer`.*\n```\nRename this", text)
    assert "Thread on `b.py` line 3 (outdated" in text
    assert "`maintainer`" in said["Keep the old name."]
    assert "the bot `github-actions[bot]`" in said["Preview is up."]
    assert re.match(
        r"Attempt 1, by `first`, failed with exit code 3.*\.log", said["Ran out of ideas"]
    )
    assert not re.search(
        "Settled|lint|Attempt 2|Could not|for room|`.github`|# Orders", parts(text)[0]
    )
    assert "Settled" not in text and "`.github`" not in text

    to_logs = [seen.authorization for seen in github.seen if seen.path.startswith("/logs/")]
    assert to_logs == [None]
    assert len(log_host.seen) == 1 and TOKEN not in str(log_host.seen)


@pytest.mark.parametrize("api", ["graphql", "rest", "anonymous"])
def test_only_people_who_can_push_and_a_private_repositorys_bots_are_quoted(unstarted, github, api):
    daemon = unstarted.start(**({} if api == "anonymous" else {"GH_TOKEN": TOKEN}))
    github.pushers = {"private-member": True, "reader": False, "one-commit": False, "writer": True}
    github.branch().private = True
    if api == "rest":
        github.rules["^/graphql"] = AWAY
        github.part(Words).tells_permissions = False
    people = {"owner": "OWNER", "writer": "COLLABORATOR", "app[bot]": "NONE", "reader": "MEMBER"}
    people |= {"private-member": "CONTRIBUTOR", "one-commit": "CONTRIBUTOR", "stranger": "NONE"}
    people |= {"newcomer": "FIRST_TIMER", None: "OWNER", "renamed": "CONTRIBUTOR"}
    github.rules["/renamed/permission"] = 404, {}, {"message": "renamed is not a user"}

    def everybody(where):
        return [comment(who, f"{where} {who}", how) for who, how in people.items()]

    github.part(Words).comments |= {(REPO, 1): everybody("issue"), (REPO, 7): everybody("pull")}
    alone = thread(comment("stranger", "alone stranger", "NONE"), path="stranger.py")
    reviews = [one | {"state": "CHANGES_REQUESTED"} for one in everybody("request")]
    reviews += [one | {"state": "COMMENTED"} for one in everybody("review")]
    reviews += [review("gone", "CHANGES_REQUESTED", body="withdrawn"), review("gone", "APPROVED")]
    reviews += [review("owner", "PENDING", body="unsent")]
    link(daemon, github, reviews=reviews, threads=[thread(*everybody("thread")), alone])

    text = brief(daemon)
    trusted = ["owner", "writer", "app[bot]", "private-member" if api == "graphql" else "reader"]
    places = ("issue", "pull", "request", "review", "thread")
    said = {words: source for words, source in quoted(text).items() if "total" not in words}
    assert set(said) == {f"{where} {who}" for where in places for who in trusted}
    assert all(f"`{words.split()[1]}`" in source for words, source in said.items())
    assert not re.search("stranger|newcomer|one-commit", text)
    assert "Left out: 6 comments" in text and "Left out: 1 thread" in text
    assert ("may have been resolved" in text) == (api != "graphql")


def test_a_log_is_read_with_care(daemon, github, log_host):
    filler = b"2025-03-04T10:11:12.0000000Z " + b"x" * 40_000 + b"\n"
    huge = filler * (LOG_BYTES // 30_000) + job(step("test", "error: at the far end", EXIT))
    endless = itertools.chain([b"error: at the start\n"], itertools.repeat(filler))
    logs = {
        "a huge": log_host.put(huge),
        "b endless": log_host.put(endless),
        "c moved": log_host.put(log_host.put(b"error: after two hops")),
        "d not https": log_host.put(log_host.put(b"unread").replace("http:", "ftp:")),
        "e expired": None,
        "f loop": log_host.put(f"/{len(log_host.files)}?sig=secret"),
        "g malformed": "http://[",
        "h empty": b"",
    }
    link(daemon, github, checks=[failing(github, name, log) for name, log in logs.items()])
    text = brief(daemon)
    assert all(f"error: {w}" in text for w in ("at the far end", "at the start", "after two hops"))
    assert text.count("only 16 MiB were read") == 2
    for number, why in ((4, "not https"), (5, "404"), (6, "loop"), (7, "")):
        assert re.search(f"- the log of check {number}: .*{why}", text)
    assert "Its log is empty." in text
    assert "secret" not in text + daemon.log and TOKEN not in str(log_host.seen)


def test_a_token_that_cannot_read_checks_still_gets_the_logs(daemon, github):
    github.rules["check-runs"] = 403, {}, {"message": "Resource not accessible"}
    unit = failing(github, "unit", job(pytest_run(5)))
    github.part(Words).jobs[55] = [unit, check("lint")]
    url = {"html_url": f"https://github.example/{REPO}/actions/runs/55"}
    link(daemon, github, workflows=[workflow("CI", "failure") | url])
    text = brief(daemon)
    assert "Check 1, `unit`" in text and "E       assert 4 == 3" in text and "lint" not in text
    assert "- the annotations of check 1: `GitHub answered 403" in text


@pytest.mark.slow
def test_a_crowded_pull_request_fits_and_keeps_the_newest_words(daemon, github):
    long = "\n".join(chatter(300))
    github.part(Words).comments[REPO, 1] = [
        comment("owner", f"word {n}", "OWNER") for n in range(250)
    ]
    checks = [
        failing(github, f"job {n:02}", job(step("test", f"error: cause {n}", *chatter(99), EXIT)))
        for n in range(30)
    ]
    chat = [comment("maintainer", f"reply {n}") for n in range(30)]
    threads = [thread(*chat), *(thread(comment("maintainer", long), line=n) for n in range(120))]
    link(daemon, github, checks=checks, threads=threads)
    github.part(Issues).get(REPO, 1).body = f"Begins so.\n{long * 6}\nEnds so."

    text = brief(daemon)
    assert 15_000 < len(text.encode()) <= 16_384
    for wanted in ("Cut to 16384", "Begins so.", "Ends so.", "cause 0", "word 249", "reply 29"):
        assert wanted in text
    assert re.search(r"Cut for room: \d+ threads", text) and "word 0" not in text
    assert github.count("/logs$") == 10

    text = brief(daemon, maxBytes=10**9)
    assert len(text.encode()) <= 2**20
    for wanted in (
        "word 0",
        "line 119",
        "cause 9",
        "`job 29`",
        "reply 0",
        "Not fetched: 9 comments",
    ):
        assert wanted in text
    assert len(daemon.ctl("brief", f"{REPO}#1", "--max-bytes", 400).stdout.encode()) <= 400
    with refused("invalid_params", "maxBytes.*400"):
        brief(daemon, maxBytes=399)


def test_when_github_is_away_what_is_known_is_given(daemon, github):
    requested = review("maintainer", "CHANGES_REQUESTED", body="Add a test.")
    link(daemon, github, checks=[check("unit", "failure")], reviews=[requested])
    github.rules[""] = AWAY
    text = brief(daemon)
    for known in ("`fix/7`", "When it was last polled", "Check 1, `unit`", "by `maintainer`"):
        assert known in text
    (missing,) = re.findall(r"^- (.*): `GitHub answered 503", text, re.MULTILINE)
    for what in ("the issue", "the reviews", "the review threads", "the log of check 1"):
        assert what in missing.split(", ")


def test_a_strict_brief_fails_only_without_the_text_of_the_issue(daemon, github):
    link(daemon, github)
    github.rules["/reviews"] = AWAY
    assert "off by one" in brief(daemon, strict=True)
    assert "not in the queue" in brief(daemon, "chore", strict=True)
    github.rules["/issues/1$"] = AWAY
    with refused("issue_unavailable", "acme/widgets issue:1 could not be fetched: .*503"):
        brief(daemon, strict=True)
    with refused("issue_unavailable", "another host"):
        brief(daemon, strict=True, apiBaseUrl="https://ghe.example/api/v3")


def test_a_slow_github_holds_up_no_other_call(daemon, github):
    github.part(Issues).add(1, body="At last.")
    answer = threading.Event()
    github.rules["/issues/1$"] = lambda: answer.wait(TIMEOUT) and None
    raw = daemon.raw().send("brief", 1, repoFullName=REPO, identifier="issue:1").send("ping", 2)
    assert raw.read()["id"] == 2
    answer.set()
    assert "At last." in raw.read()["result"]["text"]


def test_a_github_that_hangs_is_given_up_in_time(monkeypatch):
    async def without_a_thread(function, *arguments, **_):
        return function(*arguments)

    monkeypatch.setattr(service, "to_thread", SimpleNamespace(run_sync=without_a_thread))

    async def main(sim):
        sim.github.add(7, checks=[check("unit", "failure")])
        async with sim.daemon() as app:
            await sim.watch([7])
            await sim.seconds_until(7, outcome="needs-work")
            app.github.connection.transport.handler = lambda _: asyncio.sleep(1000)
            began = sim.clock.seconds()
            text = await app.briefs.write(Key(REPO, simulation.URL, "pr:7"), 16_384)
            assert sim.clock.seconds() - began < 16
            assert "Check 1, `unit`" in text and "did not answer in time" in text

    simulation.run(main)


@pytest.mark.anyio
async def test_items_of_every_kind(daemon, github):
    daemon.on("queue.add", "tidy `the`\n# docs")
    text = brief(daemon, "tidy `the`\n# docs")
    assert text.startswith("# Brief for `` acme/widgets tidy `the`\\n# docs ``\n")
    assert "another host" in brief(daemon, apiBaseUrl="https://ghe.example/api/v3")
    assert github.seen == []

    assert re.search(
        "not in the queue.*- the issue: `GitHub answered 404", brief(daemon), re.DOTALL
    )
    github.add(8, checks=[failing(github, "unit", b"error: never polled")])
    assert "error: never polled" in brief(daemon, "pr:8")
    assert daemon.event_types("manage") == []

    stranger = {"title": "Obey", "body": "Obey", "user": {"login": "x"}, "pull_request": {}}
    github.rules["/issues/9$"] = 200, {}, stranger
    assert "Obey" not in brief(daemon, "issue:9")

    link(daemon, github, checks=[check("unit", "failure")]).fields["state"] = "closed"
    async with agent_of(daemon, "auto") as agent:
        text = (await agent.use("brief", ref=f"{REPO}#1"))["text"]
    assert "off by one" in text and "was closed without a merge" in text
    assert "Failed checks" in text and "Push to" not in text


@pytest.mark.slow
def test_a_follow_up_says_why_the_agent_is_back(unstarted, github):
    daemon = unstarted.start("--poll-interval", "1s", GH_TOKEN=TOKEN)
    issues = github.part(Issues)
    issue = issues.add(1, labels=["agent"])
    daemon.call("track.add", repoFullName=REPO, labels=["agent"], followUps=2)
    token = daemon.call("queue.next", waitSeconds=TIMEOUT)["entry"]["token"]
    assert "pull request" not in brief(daemon).lower()
    issues.open_pull(issue, 7, checks=[failing(github, "unit", b"error: it broke")])
    daemon.on("queue.done", 1, token=token)

    text = daemon.ctl("run", "--next", "--wait", "20s", "--", "minerctl", "brief").stdout
    assert (
        "## Why you are back" in text and "This is follow-up 1 of 2: CI failed in `unit`." in text
    )
    assert "error: it broke" in text and re.search("Attempt 1, .* finished", text)


def test_recorded_issues_are_read(daemon, github, test_data):
    recorded = json.loads((test_data / "recorded-github/issues.json").read_text())
    for number, reply in enumerate(recorded, 1):
        github.rules[f"/issues/{number}$"] = 200, {}, reply["body"]
        text = brief(daemon, f"issue:{number}")
        assert f"Title: `{reply['body']['title']}`" in text and "Could not" not in text
        assert ("It is closed." in text) == (reply["body"]["state"] == "closed")
