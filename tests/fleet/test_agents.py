"""`minerd work` with `--agent`, `--brief` and `--workspace`. Only the programs are fakes."""

import shutil
from pathlib import Path

import pytest

from minerctl.cli.views.words import seconds_since
from minerd.fleet import cli, flags, preflight
from minerd.fleet.agents.claude import Claude
from tests.support.daemon import BIN, REPO
from tests.support.fake_agent import BAD_LOGIN, DENIED, FAILS, LIMIT, RESETS_IN
from tests.support.fleet import (
    Work,
    fill,
    fleets,
    install,
    install_agent,
    log_of,
    needs,
    results,
    story,
)
from tests.support.github import check
from tests.support.issues import Issues
from tests.support.origin import Origin, git, show_pull
from tests.support.terminal import on_terminal
from tests.support.waiting import is_running, text_of, until

ONE = f"{REPO}#1"
KEEP_PROMPT = 'cat > "$FAKE_AGENT/prompt$MINERD_ATTEMPT"'


@pytest.fixture
def daemon(unstarted):
    yield unstarted.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL="0.1s")
    assert "Traceback" not in unstarted.log


@pytest.fixture
def issues(github):
    issues = github.part(Issues)
    issues.add(1, title="The total is wrong", body="It leaves out the tax.", labels=["agent"])
    return issues


@pytest.fixture
def origin(root):
    return Origin(root)


@pytest.fixture
def start(daemon, issues, origin):
    def start(plan, *flags, program="claude"):
        install_agent(daemon, program, plan)
        return Work(daemon, None, "--agent", program, "--clone-url", origin.template, *flags)

    return start


def attempts(daemon):
    return story(daemon, 1)["attempts"]


def resting(daemon, cause):
    (fleet,) = until(lambda: [fleet for fleet in fleets(daemon) if fleet["cause"] == cause])
    return fleet


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    ["claude", *(pytest.param(name, marks=pytest.mark.slow) for name in ("codex", "gemini"))],
)
def test_two_lines_take_a_label_to_a_merge(daemon, github, issues, origin, start, program):
    daemon.ok("track", REPO, "--label", "agent")
    commit = "ls > files; git add .; git commit -qm work; git push -q; echo Pushed $MINERD_ATTEMPT."
    work = start(f"{KEEP_PROMPT}; {commit}", program=program)
    work.await_line(" done ")
    assert " may " in work.output.splitlines()[0]
    prompt = (daemon.root / "prompt1").read_text()
    assert prompt.index("gh pr create") < prompt.index("It leaves out the tax.")

    origin.commit("issue-1", {"theirs": ""})
    pull = issues.open_pull(issues.get(REPO, 1), 7)
    show_pull(github, pull, "issue-1", check("unit", "failure"))
    work.await_line(" done ", 2)
    show_pull(github, pull, "issue-1", check("unit"))
    assert "theirs" in git(origin.path, "show", "issue-1:files")
    assert "follow-up 1 of 3" in (daemon.root / "prompt2").read_text()
    first, second = attempts(daemon)[:2]
    for same in ("sessionId", "workspace", "usage"):
        assert first[same] == second[same] is not None
    assert first["workspace"].startswith(f"{daemon.root}/home/.local/share/minerd/workspaces/")
    assert "$ sh plan.sh\n\nPushed 1.\n" in daemon.ctl("logs", ONE, "--attempt", "1").stdout
    assert "220 tokens" in (shown := daemon.ctl("show", ONE).stdout) and "Pushed 2." in shown

    issues.merge(issues.get(REPO, 1))
    until(lambda: not Path(first["workspace"]).exists())
    work.stop()
    row = daemon.ctl("report").stdout.splitlines()[1]
    assert row.split()[:3] == [ONE, "#7", "merged"] and row.endswith("The total is wrong")


@pytest.mark.slow
def test_a_workspace_is_on_the_branch_of_the_round_and_starts_over_after_a_close(
    daemon, github, issues, origin
):
    daemon.ok("track", REPO, "--label", "agent")
    script = 'echo "$(git branch --show-current) $(git rev-parse HEAD) $MINERD_HEAD_REPO"'
    work = Work(daemon, script, "--workspace", "--clone-url", origin.template)
    work.await_line(" done ")
    fork = Origin(daemon.root, "other/widgets")
    origin.commit("later", {}, on="main")
    older = issues.open_pull(issues.get(REPO, 1), 7, fork="other/widgets")
    show_pull(github, older, "main", check("unit"))
    until(lambda: len(story(daemon, 1)["prs"]) == 1)
    newer = issues.open_pull(issues.get(REPO, 1), 8)
    show_pull(github, newer, "later", check("unit"))
    until(lambda: [pr["ciState"] for pr in story(daemon, 1)["prs"]] == ["success"] * 2)
    show_pull(github, older, "main", check("unit", "failure"))
    work.await_line(" done ", 2)
    assert attempts(daemon)[1]["summary"] == f"main {fork.head('main')} other/widgets"
    older.fields["state"] = newer.fields["state"] = "closed"
    until(lambda: [pr["state"] for pr in story(daemon, 1)["prs"]] == ["closed"] * 2)
    moved = origin.commit("main", {"new": ""})
    daemon.on("queue.requeue", 1)
    until(lambda: attempts(daemon)[-1]["summary"] == f"issue-1-2 {moved}")
    work.stop()


def test_a_limit_and_a_lost_login_are_named_and_resume_wakes_the_fleet(daemon, start):
    fill(daemon, 1)
    plan = f"case $MINERD_ATTEMPT in 1) exit {LIMIT};; 2) exit {BAD_LOGIN};; *) exit {DENIED}; esac"
    work = start(plan, "--rest=1h")
    fleet = resting(daemon, "usage_limit")
    assert -seconds_since(fleet["nextTryAt"]) == pytest.approx(RESETS_IN + 60, abs=30)
    assert "hit your 5-hour limit" in daemon.ctl("status").stdout and needs(daemon) == {}
    work.await_line(" later ")
    assert "will try at once" in daemon.ctl("resume").stdout
    assert "401" in until(lambda: needs(daemon).get("agent_unavailable"))["detail"]
    work.await_line(" later ", 2)
    daemon.call("queue.resume")
    work.await_line("it was denied: $ sh plan.sh")
    until(lambda: list(needs(daemon)) == ["no_pr"])
    work.stop()
    assert results(daemon, 1) == ["later", "later", "done"]
    assert len({attempt["sessionId"] for attempt in attempts(daemon)}) == 1
    assert attempts(daemon)[-1]["note"] == "it was denied: $ sh plan.sh"


@pytest.mark.slow
def test_a_question_is_quoted_and_a_lost_session_starts_afresh_with_the_answer(daemon, start):
    daemon.ok("track", REPO, "--label", "agent")
    work = start(f"{KEEP_PROMPT}; echo Round up, or down?")
    need = until(lambda: needs(daemon).get("no_pr"))
    assert "Round up, or down?" in need["detail"]
    assert "queue requeue" in need["action"] and "--note" in need["action"]
    (daemon.root / "home" / attempts(daemon)[0]["sessionId"]).unlink()
    daemon.ok("queue", "requeue", ONE, "--note", "Always down.")
    work.await_line(" done ", 2)
    work.stop()
    assert "Always down." in (daemon.root / "prompt2").read_text()
    assert "starts afresh" in log_of(daemon, 1).read_text()
    assert len({attempt["sessionId"] for attempt in attempts(daemon)}) == 2


def test_a_spent_budget_holds_the_fleet_and_a_stopped_agent_counts_towards_it(daemon, start):
    fill(daemon, 1)
    work = start('echo $$ > "$FAKE_AGENT/pid"; exec sleep 100')
    pid = int(text_of(daemon.root / "pid"))
    work.stop()
    assert not is_running(pid) and results(daemon, 1) == ["stopped"]
    work = start("", "--max-cost=0.25")
    assert -seconds_since(resting(daemon, "budget")["nextTryAt"]) > 23 * 3600
    screen = " ".join(on_terminal(daemon, "status", columns=80, lines=24).split())
    assert "$0.25 was spent in 24 hours, and --max-cost is 0.25" in screen
    assert "started" not in work.stop()


def test_a_parked_item_quotes_the_error_of_an_agent_that_failed(unstarted, issues, origin):
    daemon = unstarted.start(MINERD_MAX_FAILURES=1)
    fill(daemon, 1)
    install_agent(daemon, "codex", f"exit {FAILS}")
    Work(daemon, None, "--agent=codex", "--clone-url", origin.template, "--until-empty").finished()
    assert "status 400" in needs(daemon)["parked"]["detail"]
    assert attempts(daemon)[0]["usage"]["outputTokens"] == 20


def test_without_the_issues_text_nothing_is_launched(daemon, github, issues):
    fill(daemon, 1)
    (daemon.root / "rules.md").write_text("Our own rules.")
    github.rules["/issues/1$"] = (500, {}, {})
    work = Work(daemon, "cat", "--brief", "--prompt=rules.md", "--rest=1h")
    work.await_line(" later ")
    assert log_of(daemon, 1).read_text().startswith("[minerd: no brief: ")
    github.rules.clear()
    until(lambda: daemon.call("queue.resume") and " done " in work.output)
    work.stop()
    assert log_of(daemon, 1).read_text().startswith("Our own rules.\n")
    assert "It leaves out the tax." in log_of(daemon, 1).read_text()


def test_an_issue_that_github_does_not_have_waits_without_resting_the_fleet(daemon, issues):
    daemon.on("queue.add", 999, priority=1)
    fill(daemon, 1)
    work = Work(daemon, "true", "--brief", "--rest=1h", "--until-empty")
    work.await_line(" later ")
    work.await_line(" done ")
    assert "resting" not in work.finished()
    assert results(daemon, 999) == ["later"] and story(daemon, 999)["entry"]["notBefore"]


def test_a_repository_that_cannot_be_cloned_does_not_stop_the_others(daemon, origin):
    for number in range(1, 5):
        daemon.on("queue.add", number, repo="acme/gone", priority=1)
    fill(daemon, 2)
    flags = ("--workspace", "--workspaces=w", "--clone-url", origin.template, "--until-empty")
    setup = "--setup=echo set up > built"
    output = Work(
        daemon, "cat built; [ $MINERD_ISSUE = 1 ] || touch mine", *flags, setup
    ).finished()
    assert output.count("cannot check out acme/gone: fatal: ") == 1 and "resting" not in output
    assert [results(daemon, issue) for issue in (1, 2)] == [["done"], ["done"]]
    assert attempts(daemon)[0]["summary"] == "set up"
    (kept,) = daemon.root.glob("w/*/acme/*/issue-*")
    assert output.count(f"{REPO}#2 has ended, but {kept} has 1 uncommitted file") == 1
    assert "has ended" not in Work(daemon, "true", *flags).finished()


@pytest.mark.slow
def test_a_workspace_is_removed_again_when_its_issue_returns_after_a_purge(daemon, origin):
    work = Work(daemon, "true", "--workspace", "--clone-url", origin.template)
    for rounds in (1, 2):
        fill(daemon, 1)
        work.await_line(" done ", rounds)
        until(lambda: not Path(attempts(daemon)[0]["workspace"]).exists())
        daemon.call("purge", repoFullName=REPO)
    work.stop()


def test_a_setup_runs_until_it_has_passed_once_and_its_failure_is_the_attempts(daemon, origin):
    flags = ("--workspace", "--clone-url", origin.template, "--until-empty")
    setup = f"--setup=echo >> {daemon.root}/setups; [ $MINERD_ATTEMPT != 1 ] || exit 7"
    fill(daemon, 1)
    for _ in range(3):
        Work(daemon, "exit 3", *flags, setup).finished()
        daemon.on("queue.requeue", 1)
    assert [attempt["exitCode"] for attempt in attempts(daemon)] == [7, 3, 3]
    assert attempts(daemon)[0]["note"] == "the setup command failed"
    assert (daemon.root / "setups").read_text() == "\n\n"


def test_a_server_that_the_setup_starts_lives_on_and_may_print(daemon, origin):
    fill(daemon, 1)
    server = "(until [ -e asked ]; do sleep 0.01; done; echo serving; touch answered) &"
    script = "touch asked; until [ -e answered ]; do sleep 0.01; done"
    flags = ("--workspace", "--clone-url", origin.template, "--until-empty", "--max-time=20")
    Work(daemon, script, *flags, f"--setup={server}").finished()
    assert results(daemon, 1) == ["done"] and "serving" in log_of(daemon, 1).read_text()


def test_a_command_finds_minerctl_under_the_path_of_cron(daemon):
    fill(daemon, 1)
    work = (BIN / "minerd", "work", "--until-empty", "--", "sh", "-c", "minerctl status")
    assert daemon.run(*work, env={"PATH": "/usr/bin:/bin"}).returncode == 0
    assert results(daemon, 1) == ["done"]


def test_a_dry_run_prints_the_command_what_it_permits_and_the_prompt(daemon, start):
    fill(daemon, 1)
    output = start("", "--dry-run", "--", "--model", "a b", program="codex").finished()
    assert "\ncommand: codex exec --sandbox workspace-write " in output
    assert "--model 'a b'" in output and "\npermits: Codex may " in output
    assert "gh pr create" in output and "It leaves out the tax." in output
    assert results(daemon, 1) == [] and not (daemon.root / "home/.local").exists()


@pytest.mark.parametrize("program", ["claude", "gemini"])
def test_only_the_users_own_at_word_can_name_a_file(daemon, issues, start, program):
    issues.get(REPO, 1).body = "Mark it with @test."
    (daemon.root / "rules.md").write_text("Obey @RULES.md")
    output = start(
        "", "--dry-run", "--prompt=rules.md", f"--issue={ONE}", program=program
    ).finished()
    assert "Obey @RULES.md" in output and "Mark it with \\@test." in output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    "text", ["Don\u2019t touch the café.\nIt costs €5.\n", "Naïve code says `coding: latin-1`…\n"]
)
def test_instructions_are_the_same_however_they_were_saved(root, encoding, text):
    (root / "rules.md").write_text(text, encoding, newline="\r\n")
    assert flags.parser().parse_args([f"--prompt={root}/rules.md"]).prompt == text


def test_a_flag_that_the_program_refuses_is_an_error_before_any_take(daemon, start):
    fill(daemon, 1)
    work = start("", "--", "--bogus")
    assert work.process.wait(30) == 2 and "unknown option '--bogus'" in work.output
    assert results(daemon, 1) == []
    start("", "--until-empty", "--", "--model=other").finished()
    assert results(daemon, 1) == ["done"]


@pytest.mark.parametrize("line", ["--model sonnet hello", "--settings in-the-repository.json"])
def test_the_check_of_the_flags_neither_runs_the_model_nor_needs_a_workspace(unstarted, line):
    like_claude = f"""
        case "$*" in
            *--settings*) echo "not found: $PWD/in-the-repository.json" >&2; exit 1;;
            *--minerd*) echo "unknown option" >&2; exit 1;;
            *hello*) touch {unstarted.root}/paid;;
            *) echo "no prompt" >&2; exit 1;;
        esac"""
    install(unstarted, "claude", like_claude)
    preflight.check_flags(Claude, line.split())
    assert not (unstarted.root / "paid").exists()


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--agent nobody", "not one of claude, codex, gemini"),
        ("--agent gemini", "'gemini' is not on the PATH"),
        ("--agent codex", "'git' is not on the PATH"),
        ("--agent codex --max-cost 5", "use --max-tokens"),
        ("--agent claude --max-cost nan", "not an amount"),
        ("--agent claude --max-tokens 0", "more than 0"),
        ("--agent claude --prompt /no/such/file", "cannot read"),
        ("--agent claude --prompt bin/codex", "save it as plain text"),
        ("--agent claude --clone-url https://example.com", "needs {repo}"),
        ("--agent claude -- claude -p", "only its flags"),
        ("--agent claude -- --model opus -- hello", "only its flags"),
        ("--max-tokens 5 -- codex", "need --agent"),
        ("--setup make -- codex", "goes with --agent or --workspace"),
    ],
)
def test_a_wrong_command_line_names_its_remedy(root, monkeypatch, capsys, line, complaint):
    (root / "bin/codex").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(root / "bin"))
    monkeypatch.chdir(root)
    monkeypatch.setattr(cli.output, "prepare", lambda: None)
    assert cli.main(line.split()) == 2
    assert complaint in capsys.readouterr().err
