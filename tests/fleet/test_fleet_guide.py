"""What the README and the guide tell people to type works, and so does the example unit."""

import re
import shlex
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from minerd.fleet import flags as work_flags
from tests.fleet.test_sandbox import pytestmark as needs_sandbox
from tests.support.daemon import BIN, CHECKOUT, REPO
from tests.support.fake_agent import BAD_LOGIN, LIMIT
from tests.support.fleet import install, install_agent, results, story
from tests.support.github import LOGIN
from tests.support.origin import Origin, git
from tests.support.publishing import COMMIT
from tests.support.waiting import until

READS = 'minerd_rpc_calls_total{method="events.read",outcome="ok"}'
ISSUE = f"{REPO}#7"


def examples(page, heading):
    """The shell blocks from a heading to the next one of the second level."""
    section = (CHECKOUT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def guide(heading):
    return examples("docs/guide.md", heading)


def shell(daemon, script):
    done = daemon.run("sh", "-ec", script)
    assert done.returncode == 0, done
    return done.stdout


def start(daemon, script):
    """Run the script's lines, and leave its last one running."""
    *first, last = script.splitlines()
    shell(daemon, "\n".join(first))
    return daemon.spawn("sh", "-c", f"exec {last}")


def stop(*fleets):
    for fleet in fleets:
        fleet.terminate()
        assert fleet.wait(30) == 0


@pytest.fixture
def daemon(project):
    """GitHub has issue 7, git finds its origin at the default address, and `make test` passes."""
    project.issues.add(7, labels=["agent"], assignees=["me", LOGIN])
    rewrite = f"url.{project.server.url}.insteadOf"
    git(project.daemon.root, "config", "--global", rewrite, project.github.url)
    install(project.daemon, "make", 'test "$1" = test')
    project.daemon.env["GH_TOKEN"] = "test-token"
    return project.daemon


def install_agent_inside(daemon, plan, program="claude"):
    """Its commands for a person, such as a login, are stand-ins too."""
    (daemon.root / "lib").mkdir(exist_ok=True)
    install_agent(daemon, program, plan, folder=f"lib/{program}")
    unattended = (daemon.root / "bin" / program).read_text()
    by_hand = f"""case $1 in
        auth) exec touch ~/login;;
        --resume) echo "$2" > session; git add session; exec git commit -qm 'By hand';;
    esac
    {unattended}"""
    install(daemon, program, by_hand)


@pytest.fixture
def phone(daemon):
    """The texts that a push service at `PUSH_URL` has received."""
    texts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        daemon.env["PUSH_URL"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield texts
        server.shutdown()


@pytest.mark.slow
def test_one_issue(project, daemon):
    install_agent(daemon, "claude", COMMIT)
    (line,) = examples("README.md", "One issue")
    assert shell(daemon, line).endswith(f"{ISSUE}: {project.github.url}/{REPO}/pull/101\n")


@pytest.mark.slow
@needs_sandbox
@pytest.mark.parametrize(
    ("heading", "head"), [("A night in the sandbox", "issue-7"), ("As a contributor", "me:issue-7")]
)
def test_the_readmes_fleets_open_a_pull_request(project, daemon, heading, head):
    install_agent_inside(daemon, COMMIT)
    project.fork("me/widgets")
    fleet = start(daemon, *examples("README.md", heading))
    until(lambda: results(daemon, 7) == ["done"])
    assert [opened["head"] for opened in project.writes.opened] == [head]
    stop(fleet)


@pytest.mark.slow
@needs_sandbox
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_first_night_and_morning(project, daemon, phone):
    _, log_in = guide("Before the first night")
    prepare, work, notify = guide("The night")
    look, answer, resume = guide("The morning")
    question = "@README or $(touch ran), `touch ran` & 100%?"
    plan = f"""[ -e ~/login ] || exit {BAD_LOGIN}
        if grep -q 'Keep the old API too'; then {COMMIT}
        else touch "$MINERD_ASK_FILE"; echo {shlex.quote(question)}; fi"""
    install_agent_inside(daemon, plan)
    assert "permits: " in shell(daemon, log_in + prepare)
    reads = daemon.metric(READS)
    daemon.spawn("sh", "-c", notify)
    until(lambda: daemon.metric(READS) > reads)
    fleet = start(daemon, work)
    assert until(lambda: phone) == [f"{ISSUE}: needs you, parked: {question}"]
    assert not (daemon.root / "ran").exists()
    shown = shell(daemon, look + answer + resume)
    assert "$0.25" in shown and question in shown and "$ sh plan.sh" in shown
    until(lambda: results(daemon, 7) == ["parked", "done"])
    asked, answered = story(daemon, 7)["attempts"]
    assert asked["sessionId"] == answered["sessionId"] and project.file("work", "issue-7") == "2"
    stop(fleet)


@pytest.mark.slow
@needs_sandbox
def test_stopping_taking_over_and_handing_back(project, daemon):
    take, hand_back = guide("Stopping, and taking over")
    install_agent_inside(daemon, f"[ -e session ] || exec sleep 100; {COMMIT}")
    fleet = start(daemon, *examples("README.md", "A night in the sandbox"))
    until(lambda: "plan.sh" in daemon.ctl("logs", ISSUE).stdout)
    (line,) = re.findall(r"minerctl run .*", shell(daemon, take))
    (attempt,) = until(lambda: [a for a in story(daemon, 7)["attempts"] if a["sessionId"]])
    general = line.replace(attempt["workspace"], "WORKSPACE")
    assert (
        general.replace(attempt["sessionId"], "SESSION") in (CHECKOUT / "docs/guide.md").read_text()
    )
    shell(daemon, f"{line}\n{hand_back}")
    until(lambda: results(daemon, 7) == ["parked", "done"])
    assert project.file("session", "issue-7") == attempt["sessionId"]
    stop(fleet)


@pytest.mark.slow
@needs_sandbox
def test_a_fleet_for_each_repository(project, daemon):
    each, _ = guide("Several fleets")
    Origin(daemon.root, "acme/site").commit("develop", {"next": ""}, on="main")
    project.issues.add(3, repo="acme/site")
    install_agent_inside(daemon, COMMIT)
    install(daemon, "npm", 'test "$MINERD_REPO" = acme/site')
    fleets = [start(daemon, line) for line in each.splitlines()]
    shell(daemon, f"minerctl queue add {ISSUE}; minerctl queue add acme/site#3")
    until(lambda: len(project.writes.opened) == 2)
    bases = {opened["head"]: opened["base"] for opened in project.writes.opened}
    assert bases == {"issue-7": "main", "issue-3": "develop"}
    stop(*fleets)


@pytest.mark.slow
@needs_sandbox
def test_a_second_agent_carries_on_during_the_first_ones_limit(project, daemon):
    _, second = guide("Several fleets")
    install_agent_inside(daemon, f"{COMMIT}; exit {LIMIT}")
    install_agent_inside(daemon, COMMIT, "codex")
    daemon.on("queue.add", 7)
    # With a short rest, the test need not wait a minute for the item.
    resting = start(daemon, f"{guide('The night')[1].strip()} --rest 0.1s")
    until(lambda: results(daemon, 7) == ["later"])
    working = start(daemon, second)
    until(lambda: results(daemon, 7) == ["later", "done"])
    assert project.file("work", "issue-7") == "1\n2"
    stop(resting, working)


@pytest.mark.slow
@needs_sandbox
def test_the_contributors_path(project, daemon):
    install_agent_inside(daemon, COMMIT)
    install(daemon, "gh", f"git clone -q --bare {project.origin.path} origins/me/widgets.git")
    project.server.read_only.add(REPO)
    assert shell(daemon, *guide("In somebody else's repository")).endswith("/pull/101\n")
    (opened,) = project.writes.opened
    assert (opened["head"], opened["draft"], project.branches) == ("me:issue-7", True, ["main"])
    assert story(daemon, 1)["entry"] is None  # The track has queued nothing by itself.


@pytest.mark.slow
def test_a_command_of_ones_own(daemon):
    work, park = examples("docs/fleet.md", "A command of your own")
    (fill,) = examples("docs/leases.md", "Lists")
    install(daemon, "gh", f"echo https://github.com/{REPO}/issues/7")
    install(daemon, "my-agent", f"{park}grep -q 'Issue 7' && git branch --show-current")
    shell(daemon, fill + work.replace(" -- ", " --until-empty -- "))
    (attempt,) = story(daemon, 7)["attempts"]
    assert (attempt["result"], attempt["summary"]) == ("parked", "issue-7")
    before = daemon.entries()
    shell(daemon, fill)
    assert daemon.entries() == before


def test_the_example_unit_has_valid_flags():
    unit = (CHECKOUT / "systemd/minerd-work.service").read_text()
    flags = re.search(r"minerd work (--.*)$", unit, re.MULTILINE)[1]
    assert work_flags.parser().parse_args(shlex.split(flags)).agent


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_example_unit_verifies(unstarted):
    units = shutil.copytree(CHECKOUT / "systemd", unstarted.root / "units")
    (unstarted.root / "home/.local/bin").mkdir(parents=True)
    (unstarted.root / "home/.local/bin/minerd").symlink_to(BIN / "minerd")
    verify = ("systemd-analyze", "--user", "--man=no", "verify", units / "minerd-work.service")
    done = unstarted.run(*verify, env={"XDG_RUNTIME_DIR": str(unstarted.root)})
    assert (done.returncode, done.stderr) == (0, "")
