import errno
import json
import os
import re
import shlex
import shutil
import signal
import socket
import sys

import pytest

import minerctl
from minerctl.cli.args import Arguments
from minerctl.cli.commands import COMMANDS
from minerctl.cli.helptext import help_text
from tests.support import legacy
from tests.support.daemon import EVENTS, REPO, refused
from tests.support.github import check
from tests.support.terminal import Terminal, in_process

REF = f"{REPO}#1"


def test_an_unreachable_daemon_is_named_and_nothing_is_created(unstarted):
    error = unstarted.fails("status")
    assert error.startswith("daemon_unreachable")
    assert str(unstarted.socket) in error
    assert "start it with `minerd`" in error
    plain = unstarted.ctl("status")
    assert (plain.returncode, plain.stdout, plain.stderr) == (2, "", error + "\n")
    assert not unstarted.state.exists()


@pytest.mark.parametrize("code", [errno.EPERM, errno.EACCES])
def test_a_forbidden_connection_is_not_blamed_on_a_missing_daemon(monkeypatch, code):
    class Forbidden(socket.SocketType):
        def connect(self, address):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr("_socket.socket", Forbidden)
    with refused("daemon_unreachable", "something forbids connecting") as caught:
        minerctl.Client().ping()
    assert "start it" not in caught.value.detail


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "a command is missing"),
        ("stauts", "did you mean `status`"),
        ("claim", "missing"),
        (f"claim {REF} extra", "unexpected argument 'extra'"),
        (f"claim {REF} --ttl soon", "--ttl: 'soon' is not a duration"),
        (f"claim {REF} --owner", "--owner needs a value"),
        (f"claim {REF} --onwer a", "did you mean `--owner`"),
        (f"claim {REF} --force", "does not take --force"),
        (f"queue add {REF} --priority -1", "not a priority"),
        ("ledger append x --payload [1]", "not a JSON object"),
        ("purge", "--repo is missing"),
        ("watch", "missing"),
        (f"run {REF}", "the command to run is missing"),
        ("ping --timeout 0", "longer than 0s"),
    ],
)
def test_bad_arguments(line, said):
    done = in_process("--json", *line.split())
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, json.loads(done.stdout)) == (2, {"ok": False, "error": error})
    assert error.startswith("usage: ")
    assert said in error


def test_flags_go_anywhere_and_values_may_look_like_flags(daemon):
    url = f"https://GitHub.com/{REPO}/issues/1/?x=1#issuecomment-5"
    claim = daemon.ok("--owner", "a", "claim", "claim", url, "--note=- fix it")["claim"]
    assert (claim["issueNumber"], claim["note"], claim["owner"]) == (1, "- fix it", "a")
    elsewhere = {"MINERD_STATE_DIR": "nowhere", "MINERD_OWNER": "b"}
    listed = daemon.ok("claim", "--socket", daemon.socket, "list", "--status=active", env=elsewhere)
    assert listed["claims"] == [claim]
    assert daemon.ok("claim", REPO, "2", env={"MINERD_OWNER": "b"})["claim"]["owner"] == "b"
    assert daemon.ok("claim", REPO, "3", env={"USER": "b"})["claim"]["owner"] is None


def test_every_commands_help_has_an_example_that_parses(unstarted):
    for name, command in COMMANDS.items():
        assert command.example in help_text(Arguments([*name.split(), "--help"]))
        example = Arguments(shlex.split(command.example)[1:])
        assert example.checked_command() is command
        example.params(command)
    for argv in (["minerctl"], ["minerctl", "queue"], ["minerd"], ["minerd", "restore"]):
        done = unstarted.run(*argv, "--help")
        assert (done.returncode, "Example" in done.stdout) == (0, True)


def test_every_command_prints_text_and_a_dry_run_changes_nothing(daemon, github, monkeypatch):
    monkeypatch.chdir(daemon.root)
    github.add(1, checks=[check("test")])
    conversation = {
        f"claim {REF} --owner a": "claimed acme/widgets#1 for a (token 1, ends in 14d)",
        f"claim renew {REF} --token 1 --ttl 3h": "ends in 3h",
        f"claim release {REF} --owner a": "released acme/widgets#1",
        "claim reclaim": "none",
        f"queue add {REF}": "queued acme/widgets issue:1",
        "queue next": "issue:1",
        f"queue renew {REF}": "renewed acme/widgets issue:1",
        f"queue release {REPO} issue:1 --delay 10m": "delayed acme/widgets issue:1, due in 10m",
        f"queue done {REPO} 1": "done acme/widgets issue:1",
        f"queue requeue {REF}": "queued",
        "queue claim-batch": "in_progress",
        f"queue remove {REF}": "removed",
        f"state set {REPO} idle": "idle",
        "ledger append x": "appended x",
        f"poll {REF}": "success (pass/ready)",
        "backup copy": "copy/event-ledger.sqlite3",
        f"purge --repo {REPO}": "purged",
    }
    for line, said in conversation.items():
        before = daemon.events(), daemon.claims(), daemon.entries()
        assert (
            json.loads(in_process(*line.split(), "--dry-run", "--json").stdout)["outcome"]
            == "dry_run"
        )
        assert (daemon.events(), daemon.claims(), daemon.entries()) == before
        assert said in in_process(*line.split()).stdout, line


def test_tables_fit_a_terminal_and_are_whole_and_plain_in_a_pipe(daemon):
    note = "\x1b]0;title\x07\n" + "\u65e5\u672c\u8a9e" * 40
    daemon.on("claim", 1, owner="agent-1", note=note)
    piped = daemon.ctl("claim", "list").stdout
    assert "\x1b" not in piped
    assert r"\x1b]0;title\x07\n" + note[-120:] in piped
    assert re.search(r"\d+s ago", piped)
    assert "\x1b[32mactive" in Terminal(daemon, "claim", "list").finished()
    for columns in (30, 60, 100):
        text = Terminal(daemon, "claim", "list", columns=columns, env={"NO_COLOR": "1"}).finished()
        assert "\x1b" not in text
        assert (
            max(len(line) + len(re.findall("[\u3000-\u9fff]", line)) for line in text.splitlines())
            <= columns
        )
    assert daemon.ctl("claim", "list", env={"PYTHONIOENCODING": "ascii"}).returncode == 0


def test_a_narrow_terminal_loses_the_least_useful_columns_first(daemon):
    daemon.on("queue.add", 12345, "a-long-owner/a-long-repository")
    daemon.call("queue.next", owner="agent-1")
    text = Terminal(daemon, "queue", "list", env={"NO_COLOR": "1"}).finished()
    assert "a-long-owner/a-long-repository#12345  in_progress" in text
    assert "agent-1" in text
    assert "TRIES" not in text
    assert "TRIES" in daemon.ctl("queue", "list").stdout


def test_a_long_listing_comes_whole_through_a_slow_pipe(daemon):
    legacy.insert(daemon, EVENTS, [legacy.event(text="x" * 5000)] * 3000)
    lister = daemon.spawn("minerctl", "ledger", "list", "--json")
    text = "".join(iter(lambda: lister.stdout.read(512), ""))
    assert (lister.wait(), len(text) > 15_000_000) == (0, True)
    result = json.loads(text)
    assert ([event["id"] for event in result["events"]], result["cursor"]) == (
        [*range(1, 3001)],
        3000,
    )
    assert len(daemon.ctl("ledger", "list").stdout.splitlines()) == 3001
    cut_short = daemon.spawn("minerctl", "ledger", "list")
    cut_short.stdout.close()
    assert (cut_short.wait(), cut_short.stderr.read()) == (-signal.SIGPIPE, "")


def test_a_full_disk_under_the_output_is_exit_2(daemon):
    for line in (
        "minerctl ping --json >",
        "minerctl wrong 2>",
        "minerd --global-wip x 2>",
        "minerd --json --global-wip x >",
        "minerd check >",
    ):
        done = daemon.run("sh", "-c", f"{line} /dev/full")
        assert (done.returncode, "Traceback" in done.stderr) == (2, False), line


def test_an_unknown_method_names_both_versions_and_says_to_restart(daemon):
    error = daemon.fails("call", "from.the.future")
    assert error.count(minerctl.__version__) == 2
    assert "restart" in error


def test_a_long_list_is_counted(daemon):
    many = "".join(f"{REPO}#{number}\n" for number in range(1, 4502))
    assert daemon.ctl("queue", "add", "-", input=many).stdout == "queued 4501 items\n"


def test_a_call_loads_little_of_the_standard_library(daemon):
    code = "import sys; old = set(sys.modules); from minerctl.cli import main; main(); "
    code += "print(*set(sys.modules) - old)"
    loaded = (
        daemon.run(sys.executable, "-c", code, "status", "--json").stdout.splitlines()[1].split()
    )
    assert "minerctl.wire" in loaded
    heavy = {
        "argparse",
        "charset_normalizer",
        "typing",
        "dataclasses",
        "pathlib",
        "socket",
        "datetime",
        "shutil",
        "signal",
    }
    assert heavy.isdisjoint(loaded)


def test_the_python_client(daemon, github):
    github.add(2, checks=[check("test")])
    with minerctl.Client(owner="tool") as client:
        claim = client.claim(REPO, 1, ttl=60)["claim"]
        daemon.restart()
        assert client.renew_claim(claim, ttl=600)["expiresAt"] > claim["expiresAt"]
        assert client.release_claim(claim)["status"] == "released"
        with refused("lease_lost"):
            client.renew_claim(claim)
        client.add(REPO, "docs", priority=2)
        assert client.release(client.renew(client.next()))["attempts"] == 1
        assert client.done(client.next()) == next(client.entries(status="done"))
        assert client.next() is None
        assert client.poll(REPO, 2)["outcome"] == client.watch(REPO, 2)["outcome"] == "ready"
        assert client.append("x", {"a": 1}) == next(client.events(type="x"))
        assert [claim["issueNumber"] for claim in client.claims(REPO)] == [1]


def test_bash_completion(unstarted):
    def offered(line):
        script = f"""eval "$(minerctl completion bash)"; COMP_WORDS=(minerctl {line})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _minerctl; echo "${{COMPREPLY[@]}}" """
        return unstarted.run("bash", "-c", script).stdout.split()

    assert offered("--socket x qu") == ["queue"]
    assert offered("queue re") == ["renew", "release", "requeue", "remove"]
    assert offered("claim release a/b 1 --f") == ["--force"]
    assert offered("claim list --status ''") == ["active", "released", "expired"]
    assert offered("queue add --from ''") == []


def test_zsh_completion(unstarted):
    if not shutil.which("zsh"):
        pytest.skip("zsh is not installed")
    script = """autoload -U compinit; compinit -uD; eval "$(minerctl completion zsh)"
        compadd() { shift; echo $@ }; words=(minerctl ledger ''); CURRENT=3; $_comps[minerctl]"""
    assert unstarted.run("zsh", "-fc", script).stdout.startswith("list append metrics")
