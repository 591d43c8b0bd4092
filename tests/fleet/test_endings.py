"""How an agent's attempt ends, and what it is counted to have cost. Only the programs are fakes."""

import json
import sys
from itertools import product

import pytest

from minerctl.supervision.lease import Ending, Result
from minerd.endings import EndCause
from minerd.fleet.ending import Evidence, decide
from minerd.fleet.messages import Obstacle, Progress, Step
from tests.support.fake_agent import CACHED, INPUT, KILLED, LINGERS, LOOPS, OUTAGE, OUTPUT
from tests.support.fleet import fill, fleets, install, install_agent, needs, results
from tests.support.waiting import text_of, until

HANG = 'echo $$ > "$FAKE_AGENT/pid"; exec sleep 100'


def test_a_stop_outranks_whatever_a_step_found_and_only_a_clean_exit_is_done():
    exits = [Ending(Result.DONE, 0), Ending(Result.FAILED, 1), Ending(Result.STOPPED, 0)]
    obstacles = [None, Obstacle(EndCause.LOGIN), Obstacle(EndCause.VERIFY)]
    for exit, step, obstacle, error in product(exits, Step, obstacles, (None, "it broke")):
        outcome = decide(Evidence(exit, Progress(step, obstacle=obstacle, error=error)))
        assert (outcome.result is Result.STOPPED) == (exit.result is Result.STOPPED)
        is_clean = exit.result is Result.DONE and not (obstacle or error)
        assert (outcome.result is Result.DONE) == is_clean


@pytest.mark.parametrize("result", [Result.STOPPED, Result.TIMED_OUT])
def test_an_agent_that_is_cut_short_is_summed_up_by_its_last_real_message(result):
    progress = Progress(Step.AGENT, summary="Now the tests.", error="[ede_diagnostic] user")
    evidence = Evidence(Ending(result, 143), progress, True, "ERROR codex_core: interrupted")
    assert decide(evidence).summary == "Now the tests."


@pytest.mark.parametrize(
    ("progress", "cause"),
    [
        (Progress(Step.AGENT), EndCause.TIMED_OUT),
        (Progress(Step.AGENT, is_retrying=True), EndCause.MODEL_OUTAGE),
        (Progress(Step.PUBLISH, is_ready=True), EndCause.PUBLISH_OUTAGE),
    ],
)
def test_a_time_out_is_the_trouble_of_whoever_was_being_waited_for(progress, cause):
    assert decide(Evidence(Ending(Result.TIMED_OUT, 143), progress)).cause is cause


@pytest.mark.slow
@pytest.mark.parametrize("program", ["claude", "codex", "gemini"])
def test_an_overloaded_model_rests_the_fleet_and_the_session_is_resumed(project, program):
    install_agent(project.daemon, program, f"[ $MINERD_ATTEMPT = 2 ] || exit {OUTAGE}")
    flags = (f"--agent={program}", "--skip-checks")
    first = project.attempt(None, *flags)
    assert first["result"] == "later" and "model is not answering" in project.output
    second = project.attempt(None, *flags)
    assert (second["result"], second["sessionId"]) == ("done", first["sessionId"])


def test_a_program_that_never_exits_after_its_result_is_done(project):
    install_agent(project.daemon, "claude", f"echo All is well.; exit {LINGERS}")
    soon = "from minerd.fleet import agent_run; agent_run.LINGER_SECONDS = 0.1"
    run = f"{soon}; import sys, minerd.cli; sys.exit(minerd.cli.main())"
    install(project.daemon, "minerd", f'exec {sys.executable} -c "{run}" "$@"')
    attempt = project.attempt(None, "--agent=claude")
    assert (attempt["result"], attempt["summary"]) == ("done", "All is well.")
    assert attempt["usage"]["costUsd"] == 0.25


@pytest.mark.slow
def test_agents_that_are_killed_use_up_the_budget_in_tenths(project):
    daemon = project.daemon
    for number in range(2, 31):
        project.issues.add(number)
    fill(daemon, 30)
    install_agent(daemon, "claude", f"exit {KILLED}")
    work = project.start(None, "--agent=claude", "--max-cost=5", "--rest=0.001", "--skip-checks")
    until(lambda: [fleet for fleet in fleets(daemon) if fleet["cause"] == "budget"], 90)
    until(lambda: "fleet_resting" in needs(daemon))
    work.stop()
    totals = daemon.ok("report")["totals"]
    assert totals["attempts"] == totals["attemptsWithoutUsage"] == 10
    tokens = {"inputTokens": INPUT, "cachedTokens": CACHED, "outputTokens": OUTPUT}
    assert project.attempts[0]["usage"] == {**tokens, "costUsd": None}


@pytest.mark.slow
def test_a_stopped_agent_has_seconds_to_report_and_its_summary_is_its_last_message(project):
    fill(project.daemon, 1)
    install_agent(project.daemon, "claude", HANG)
    work = project.start(None, "--agent=claude", env={"FAKE_AGENT_REPORTS_AFTER": "4"})
    text_of(project.daemon.root / "pid")
    work.stop()
    (attempt,) = project.attempts
    assert (attempt["result"], attempt["usage"]["costUsd"]) == ("stopped", 0.25)
    assert attempt["summary"] is None


@pytest.mark.slow
def test_codex_that_times_out_is_counted_from_its_session_file(project):
    install_agent(project.daemon, "codex", HANG)
    attempt = project.attempt(None, "--agent=codex", "--max-silence=1", "--max-tokens=100")
    assert (attempt["result"], attempt["summary"]) == ("timed_out", None)
    assert (attempt["usage"]["inputTokens"], attempt["usage"]["outputTokens"]) == (INPUT, OUTPUT)
    project.attempt(None, "--agent=codex", "--max-tokens=100")
    assert "220 tokens were used" in project.output and len(project.attempts) == 1


@pytest.mark.slow
def test_a_looping_agent_is_parked_at_its_allowance_and_a_requeue_renews_that(project):
    install_agent(project.daemon, "claude", f"exit {LOOPS}")
    flags = ("--agent=claude", "--max-issue-cost=0.6")
    first = project.attempt(None, *flags)
    assert (first["result"], first["usage"]["costUsd"]) == ("parked", 0.75)
    assert "--max-issue-cost" in needs(project.daemon)["parked"]["detail"]
    second = project.attempt(None, *flags)
    assert (second["result"], second["sessionId"]) == ("parked", first["sessionId"])
    assert second["usage"]["costUsd"] == 0.75
    plan = project.start(None, "--agent=claude", "--max-cost=20", "--dry-run", "--json").finished()
    assert "--max-budget-usd 20.0" in " ".join(json.loads(plan)["command"])


@pytest.mark.slow
def test_a_looping_agent_is_stopped_at_what_is_left_of_the_budget_and_not_parked(project):
    project.issues.add(2)
    project.daemon.on("queue.add", 2, priority=1)
    install_agent(project.daemon, "claude", f"[ $MINERD_ISSUE = 2 ] || exit {LOOPS}")
    assert project.attempt(None, "--agent=claude", "--max-cost=1")["result"] == "later"
    assert project.daemon.ok("report")["totals"]["usage"]["costUsd"] == 1


def test_claude_code_is_offered_no_background_and_time_for_its_tests(project):
    limits = "$CLAUDE_CODE_DISABLE_BACKGROUND_TASKS $BASH_DEFAULT_TIMEOUT_MS $BASH_MAX_TIMEOUT_MS"
    install_agent(project.daemon, "claude", f"echo {limits}")
    attempt = project.attempt(None, "--agent=claude", env={"BASH_MAX_TIMEOUT_MS": "theirs"})
    assert attempt["summary"] == "1 600000 theirs"


@pytest.mark.slow
def test_work_says_once_when_an_api_key_pays(project):
    install_agent(project.daemon, "claude", "")
    project.attempt(None, "--agent=claude")
    assert "API key" not in project.output
    project.attempt(None, "--agent=claude", env={"ANTHROPIC_API_KEY": "stray"})
    assert project.output.count("the API key from ANTHROPIC_API_KEY pays") == 1
    project.attempt(None, "--agent=claude", env={"FAKE_AGENT_KEY": "apiKeyHelper"})
    assert "the API key from apiKeyHelper pays" in project.output


@pytest.mark.slow
def test_what_an_attempt_leaves_behind_is_recorded_however_it_ends(project):
    script = "git commit -q --allow-empty -m mine; touch a b; exec sleep 100"
    attempt = project.attempt(script, "--workspace", "--max-silence=0.5")
    assert attempt["leftBehind"] == "2 uncommitted files, 1 unpushed commit"
    assert attempt["leftBehind"] in project.output
    assert results(project.daemon, 1) == ["timed_out"]
    project.server.is_down = True
    assert project.attempt("true", "--workspace")["result"] == "later"
    for command in (["report"], ["show", "acme/widgets#1"]):
        assert attempt["leftBehind"] in project.daemon.ctl(*command).stdout
