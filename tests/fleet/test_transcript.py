"""The adapters, on what the programs print, and on what they never should."""

import json
import subprocess
import sys
import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minerd.endings import EndCause
from minerd.fleet import adapter
from minerd.fleet.adapter import Launch
from minerd.fleet.messages import Obstacle, Progress
from minerd.fleet.transcript import LINE_BYTES, Transcript
from tests.support import fake_agent
from tests.support.fake_agent import BAD_LOGIN, DENIED, FAILS, LIMIT, RESETS_IN

each_program = pytest.mark.parametrize("program", adapter.programs())


def read(program, output, exit_code=0, now=0, earlier_usage=None):
    """Return the transcript and the progress. The output arrives in small pieces."""
    transcript = Transcript(adapter.load(program)(), earlier_usage)
    size = max(len(output) // 100, 7)
    pieces = [transcript.feed(output[at : at + size], now) for at in range(0, len(output), size)]
    return "".join(pieces) + transcript.finish(exit_code, now), transcript.added_to(Progress())


def lines(*events):
    return "".join(f"{json.dumps(event)}\n" for event in events).encode()


def run(root, program, plan, earlier=None):
    (root / "plan.sh").write_text(plan)
    command = adapter.load(program).command(Launch([], earlier and earlier.session_id))
    done = subprocess.run(
        [sys.executable, "-IS", fake_agent.__file__, *command],
        input=b"the prompt",
        env={"FAKE_AGENT": root, "HOME": root},
        capture_output=True,
    )
    return read(program, done.stdout, done.returncode, time.time(), earlier and earlier.usage)


@each_program
def test_a_run_reads_as_a_transcript_and_has_its_own_share_of_the_usage(root, program):
    text, first = run(root, program, "echo 3 passed; echo All is mended.")
    assert text == "$ sh plan.sh\n    3 passed\n\nAll is mended.\n"
    assert (first.summary, first.error, first.obstacle) == ("All is mended.", None, None)
    cost = fake_agent.COST if program == "claude" else None
    tokens = {"inputTokens": 200, "cachedTokens": 2000, "outputTokens": 20}
    assert first.usage == {**tokens, "costUsd": cost}
    _, resumed = run(root, program, "", first)
    assert (resumed.session_id, resumed.usage) == (first.session_id, first.usage)


@each_program
def test_a_limit_a_lost_login_a_failure_and_a_denial_are_told_apart(root, program):
    limit, login, failure, denial = (
        run(root, program, f"exit {code}")[1] for code in (LIMIT, BAD_LOGIN, FAILS, DENIED)
    )
    assert limit.obstacle[:2] == (EndCause.USAGE_LIMIT, pytest.approx(RESETS_IN, abs=90))
    assert login.obstacle == Obstacle(EndCause.LOGIN)
    assert failure.error and failure.obstacle is None
    assert denial.denials == "it was denied: $ sh plan.sh" and denial.error is None


@each_program
def test_what_the_model_or_a_tool_wrote_is_never_taken_for_a_limit(root, program):
    wording = "You hit your usage limit. 401 Unauthorized. rate_limit. Quota exceeded."
    event = {"type": "turn.failed", "error": {"message": wording}}
    plan = f"echo '{json.dumps(event)}'; echo '{wording}'"
    assert run(root, program, plan)[1].obstacle is None
    assert run(root, program, f"{plan}; exit {FAILS}")[1].obstacle is None


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("try again at 6:11 PM.", 11 * 60),
        ("Try again at Dec 26th, 2026 6:00 PM.", 86_400),
        ("try again at Feb 31st, 2026 6:00 PM.", None),
        ("try again later.", None),
    ],
)
def test_codex_states_its_reset_in_local_time(words, seconds):
    failure = {"type": "turn.failed", "error": {"message": f"You hit your usage limit. {words}"}}
    _, progress = read("codex", lines(failure), 1, datetime(2026, 12, 25, 18).timestamp())
    assert progress.obstacle == Obstacle(EndCause.USAGE_LIMIT, seconds)


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Your quota will reset after 2h3m4s.", 7384),
        ("Suggested retry after 18000s.", 18_000),
        ("Please retry in 500ms.", 0),
        ("You have exhausted your daily quota on this model.", None),
    ],
)
def test_gemini_states_its_reset_only_sometimes(words, seconds):
    failure = {"type": "result", "status": "error", "error": {"message": words}}
    assert read("gemini", lines(failure), 173)[1].obstacle == Obstacle(
        EndCause.USAGE_LIMIT, seconds
    )


def _claude_fails(kind=None, **result):
    error = [{"type": "assistant", "error": kind}] if kind else []
    return "claude", lines(*error, {"type": "result", "is_error": True, **result}), 1


def _codex_fails(message):
    return "codex", lines({"type": "turn.failed", "error": {"message": message}}), 1


def _gemini_fails(message, code):
    return (
        "gemini",
        lines({"type": "result", "status": "error", "error": {"message": message}}),
        code,
    )


NEEDS_A_PERSON = [
    *map(_claude_fails, ("oauth_org_not_allowed", "account_on_hold", "verification_required")),
    _claude_fails("cloud_credential_error"),
    _claude_fails(startup_failure_reason="org_signin_ended"),
    _codex_fails("Your workspace is out of credits."),
    _codex_fails("You hit your spend cap set by the owner of your workspace."),
    _codex_fails("To use Codex with your ChatGPT plan, upgrade to Plus."),
    _codex_fails("Missing environment variable: `OPENAI_API_KEY`."),
]
WILL_PASS = [
    *map(_claude_fails, ("overloaded", "server_error")),
    _codex_fails("exceeded retry limit, last status: 429 Too Many Requests"),
    _codex_fails("Selected model is at capacity."),
    _gemini_fails("[API Error: The model is overloaded.]", 503 % 256),
    _gemini_fails("[API Error: exception TypeError: fetch failed sending request]", 1),
]


def test_each_wording_of_a_lost_login_or_an_outage_is_known():
    for failures, cause in ((NEEDS_A_PERSON, EndCause.LOGIN), (WILL_PASS, EndCause.MODEL_OUTAGE)):
        for failure in failures:
            assert read(*failure)[1].obstacle == Obstacle(cause), failure


@each_program
def test_unusable_output_is_passed_over_and_leaves_the_usage_unknown(program):
    huge, deep = b"x" * (2 * LINE_BYTES), b"[" * 100_000
    text, progress = read(program, b"\n".join([huge, deep, b"\xff{", b'{"type": "novel"}']))
    assert "left out" in text and text.endswith("\ufffd{\n[minerd: an unknown event, novel]\n")
    assert len(text) < 10_000
    assert (progress.usage, progress.error, progress.session_id) == (None, None, None)


def test_a_session_id_cannot_pass_for_a_flag():
    started = {"type": "thread.started", "thread_id": "--sandbox=danger-full-access"}
    assert read("codex", lines(started))[1].session_id is None


def test_the_users_own_flag_replaces_ours():
    assert adapter.load("codex").command(Launch(["--sandbox=read-only"])).count("--sandbox") == 0
    assert "Bash" not in " ".join(
        adapter.load("claude").command(Launch(["--allowed-tools", "Edit"]))
    )


def _spoilt(value):
    """The value, with any of its parts replaced by something of another shape."""
    odd = st.sampled_from([None, True, -1, 1e999, 10**30, "", "\ud800\x1b", [], [1], {}, {"a": 1}])
    if isinstance(value, dict):
        kept = st.fixed_dictionaries({key: _spoilt(part) for key, part in value.items()})
    elif isinstance(value, list):
        kept = st.tuples(*map(_spoilt, value)).map(list)
    else:
        kept = st.just(value)
    return st.integers(0, 5).flatmap(lambda roll: kept if roll < 5 else odd)


@each_program
def test_no_spoilt_event_breaks_the_reader(root, program, capsys):
    (root / "home").mkdir()
    for code in (LIMIT, DENIED):
        getattr(fake_agent, program)("session", 1, lambda code=code: (code, "output", "message"))
    events = [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    @settings(max_examples=40)
    @given(st.tuples(*map(_spoilt, events)))
    def read_all(spoilt):
        _, progress = read(program, lines(*spoilt), exit_code=173)
        details = {**progress.lasting_details(), "more": [progress.summary, progress.usage]}
        json.dumps(details, allow_nan=False, ensure_ascii=False).encode()
        assert all(0 <= figure < 1e12 for figure in (progress.usage or {}).values() if figure)

    read_all()
