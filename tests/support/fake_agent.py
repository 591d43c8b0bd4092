"""Stands in for `claude`, `codex` or `gemini`, and prints the events that each real one does.

The shapes were seen in Claude Code 2.1.358, Codex 0.177.3 and Gemini CLI 0.72.0. In place of a
model it runs `plan.sh` in the folder `FAKE_AGENT`, with the prompt on stdin. The plan's last line
of output is the agent's message, and its exit code chooses how the run ends.
"""

import json
import os
import subprocess
import sys
import time

FAILS, LIMIT, BAD_LOGIN, DENIED = 1, 10, 11, 12
INPUT, CACHED, OUTPUT, COST = 200, 2000, 20, 0.25
"""What each run uses."""
RESETS_IN = 5 * 3600
COMMAND = "sh plan.sh"


def say(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def claude(session, runs, work):
    def result(**fields):
        tokens = {"inputTokens": INPUT, "cacheReadInputTokens": CACHED, "outputTokens": OUTPUT}
        totals = {"model": {name: count * runs for name, count in tokens.items()}}
        own = {"input_tokens": INPUT, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
        usage = {"usage": own, "modelUsage": totals, "total_cost_usd": COST * runs}
        say("result", subtype="success", session_id=session, **usage, **fields)

    def assistant(block, **fields):
        say("assistant", message={"content": [block]}, session_id=session, **fields)

    if runs is None:
        failure = {"errors": ["No conversation found"], "startup_failure_reason": "not_found"}
        say("result", subtype="error_during_execution", is_error=True, total_cost_usd=0, **failure)
        return 1
    say("system", subtype="init", session_id=session)
    assistant({"type": "tool_use", "name": "Bash", "input": {"command": COMMAND}})
    say("rate_limit_event", rate_limit_info={"status": "allowed"})
    try:
        code, output, message = work()
    except KeyboardInterrupt:
        result(is_error=True, errors=["interrupted"])
        return 0
    say("user", message={"content": [{"type": "tool_result", "content": output}]})
    errors = {
        FAILS: ("server_error", "API Error: 500"),
        LIMIT: ("rate_limit", "You've hit your 5-hour limit"),
        BAD_LOGIN: ("authentication_failed", "Failed to authenticate. API Error: 401"),
    }
    if code == LIMIT:
        limit = {"status": "rejected", "resetsAt": int(time.time()) + RESETS_IN}
        say("rate_limit_event", rate_limit_info=limit)
    if code in errors:
        kind, text = errors[code]
        assistant({"type": "text", "text": text}, error=kind)
        result(is_error=True, result=text)
        return 1
    assistant({"type": "text", "text": message})
    denials = [{"tool_name": "Bash", "tool_input": {"command": COMMAND}}] * (code == DENIED)
    result(is_error=False, result=message, permission_denials=denials)
    return 0


def codex(session, runs, work):
    if runs is None:
        print("Error: thread/resume failed: no rollout found", file=sys.stderr)
        return 1
    say("thread.started", thread_id=session)
    say("turn.started")
    call = {"type": "command_execution", "command": COMMAND}
    say("item.started", item={**call, "status": "in_progress"})
    code, output, message = work()
    status = "declined" if code == DENIED else "completed"
    say("item.completed", item={**call, "aggregated_output": output, "status": status})
    reset = time.strftime("%b %-dth, %Y %-I:%M %p", time.localtime(time.time() + RESETS_IN))
    errors = {
        FAILS: "unexpected status 500 Internal Server Error",
        LIMIT: f"You\u2019ve hit your usage limit. Upgrade to Pro, or try again at {reset}.",
        BAD_LOGIN: "unexpected status 401 Unauthorized: Incorrect API key provided",
    }
    if code in errors:
        say("error", message=errors[code])
        say("turn.failed", error={"message": errors[code]})
        return 1
    say("item.completed", item={"type": "agent_message", "text": message})
    tokens = {
        "input_tokens": INPUT + CACHED,
        "cached_input_tokens": CACHED,
        "output_tokens": OUTPUT,
    }
    say("turn.completed", usage={name: count * runs for name, count in tokens.items()})
    return 0


def gemini(session, runs, work):
    if runs is None:
        print("Error resuming session: Invalid session identifier", file=sys.stderr)
        return 42
    say("init", session_id=session)
    say("message", role="user", content="The prompt, which may mention a usage limit.")
    say("tool_use", tool_name="run_shell_command", tool_id="1", parameters={"command": COMMAND})
    code, output, message = work()
    denial = {"error": {"type": "policy_violation"}} if code == DENIED else {}
    say("tool_result", tool_id="1", output=output, **denial)
    stats = {"input_tokens": INPUT + CACHED, "cached": CACHED, "output_tokens": OUTPUT}
    errors = {
        FAILS: (244, "[API Error: Internal error]"),
        LIMIT: (
            173,
            "[API Error: You have exhausted your capacity. Your quota will reset after 5h0m0s.]",
        ),
        BAD_LOGIN: (145, "[API Error: Invalid credentials]"),
    }
    if code in errors:
        say("result", status="error", error={"message": errors[code][1]}, stats=stats)
        return errors[code][0]
    for piece in (message[:3], message[3:]):
        say("message", role="assistant", content=piece, delta=True)
    say("result", status="success", stats=stats)
    return 0


def main(program, *flags):
    folder = os.environ["FAKE_AGENT"]
    if "--bogus" in flags:
        sys.exit("error: unknown option '--bogus'")
    if not (prompt := sys.stdin.read()):
        sys.exit("No prompt provided via stdin.")
    marker = "resume" if program == "codex" else "--resume"
    resumed = flags[flags.index(marker) + 1] if marker in flags else None
    session = resumed or f"session-{os.urandom(4).hex()}"
    record, runs = f"{folder}/{session}", None
    if not resumed or os.path.exists(record):
        with open(record, "a") as file:
            file.write("x")
        runs = os.path.getsize(record)

    def work():
        plan = ["sh", f"{folder}/plan.sh"]
        done = subprocess.run(plan, input=prompt, stdout=subprocess.PIPE, text=True)
        output, _, message = done.stdout.rstrip().rpartition("\n")
        return done.returncode, output, message or "Done."

    return {"claude": claude, "codex": codex, "gemini": gemini}[program](session, runs, work)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
