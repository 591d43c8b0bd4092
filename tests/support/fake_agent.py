"""Stands in for `claude`, `codex` or `gemini`, and prints the events that each real one does.

The shapes were seen in Claude Code 2.1.358, Codex 0.177.3 and Gemini CLI 0.72.0. In place of a
model it runs `plan.sh` in the folder `FAKE_AGENT`, with the prompt on stdin. The plan's last line
of output is the agent's message, and its exit code chooses how the run ends.
"""

import json
import math
import os
import subprocess
import sys
import time

FAILS, LIMIT, BAD_LOGIN, DENIED, OUTAGE = 1, 10, 11, 12, 13
KILLED, LINGERS, LOOPS = 14, 15, 16
"""Only Claude Code's fake knows these three. It loops until it has passed `--max-budget-usd`."""
INPUT, CACHED, OUTPUT, COST = 200, 2000, 20, 0.25
"""What each run uses."""
RESETS_IN = 5 * 3600
COMMAND = "sh plan.sh"


def say(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def count_runs(session, more):
    with open(f"{os.environ['HOME']}/{session}", "a") as file:
        file.write("x" * more)
        return file.tell()


def claude(session, runs, work):
    own = {"input_tokens": INPUT, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}

    def result(subtype="success", **fields):
        tokens = {"inputTokens": INPUT, "cacheReadInputTokens": CACHED, "outputTokens": OUTPUT}
        totals = {"model": {name: count * runs for name, count in tokens.items()}}
        usage = {"usage": own, "modelUsage": totals, "total_cost_usd": COST * runs}
        say("result", subtype=subtype, session_id=session, **usage, **fields)

    def assistant(block, **fields):
        message = {"id": "1", "content": [block], "usage": own}
        say("assistant", message=message, session_id=session, **fields)

    if runs is None:
        failure = {"errors": ["No conversation found"], "startup_failure_reason": "not_found"}
        say("result", subtype="error_during_execution", is_error=True, total_cost_usd=0, **failure)
        return 1
    key = "ANTHROPIC_API_KEY" if "ANTHROPIC_API_KEY" in os.environ else "none"
    say("system", subtype="init", session_id=session, apiKeySource=os.getenv("FAKE_AGENT_KEY", key))
    assistant({"type": "tool_use", "name": "Bash", "input": {"command": COMMAND}})
    say("rate_limit_event", rate_limit_info={"status": "allowed"})
    try:
        code, output, message = work()
    except KeyboardInterrupt:
        time.sleep(float(os.getenv("FAKE_AGENT_REPORTS_AFTER", "0")))
        result(is_error=True, errors=["[ede_diagnostic] result_type=user"])
        return 0
    if code == KILLED:
        os.kill(os.getpid(), 9)
    if code == LOOPS:
        requests = math.ceil(float(sys.argv[sys.argv.index("--max-budget-usd") + 1]) / COST)
        runs = count_runs(session, requests - 1)
        result("error_max_budget_usd", is_error=True, errors=["Reached maximum budget"])
        return 1
    say("user", message={"content": [{"type": "tool_result", "content": output}]})
    errors = {
        FAILS: ("invalid_request", "API Error: 400"),
        OUTAGE: ("server_error", "API Error: 500"),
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
    time.sleep(100 if code == LINGERS else 0)
    return 0


def codex(session, runs, work):
    if runs is None:
        print("Error: thread/resume failed: no rollout found", file=sys.stderr)
        return 1
    say("thread.started", thread_id=session)
    say("turn.started")
    print("ERROR codex_core: a line of its own log", file=sys.stderr)
    tokens = {
        "input_tokens": INPUT + CACHED,
        "cached_input_tokens": CACHED,
        "output_tokens": OUTPUT,
    }
    usage = {name: count * runs for name, count in tokens.items()}
    day = f"{os.environ['HOME']}/.codex/sessions/2026/12/25"
    os.makedirs(day, exist_ok=True)
    with open(f"{day}/rollout-2026-12-25T00-00-00-{session}.jsonl", "a") as file:
        counted = {"type": "token_count", "info": {"total_token_usage": usage}}
        print(json.dumps({"type": "event_msg", "payload": counted}), file=file)
    call = {"type": "command_execution", "command": COMMAND}
    say("item.started", item={**call, "status": "in_progress"})
    code, output, message = work()
    status = "declined" if code == DENIED else "completed"
    say("item.completed", item={**call, "aggregated_output": output, "status": status})
    reset = time.strftime("%b %-dth, %Y %-I:%M %p", time.localtime(time.time() + RESETS_IN))
    errors = {
        FAILS: "unexpected status 400 Bad Request",
        OUTAGE: "unexpected status 500 Internal Server Error",
        LIMIT: f"You\u2019ve hit your usage limit. Upgrade to Pro, or try again at {reset}.",
        BAD_LOGIN: "unexpected status 401 Unauthorized: Incorrect API key provided",
    }
    if code in errors:
        say("error", message=errors[code])
        say("turn.failed", error={"message": errors[code]})
        return 1
    say("item.completed", item={"type": "agent_message", "text": message})
    say("turn.completed", usage=usage)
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
        FAILS: (144, "[API Error: The request is too long]"),
        OUTAGE: (244, "[API Error: Internal error]"),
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
    is_known = not resumed or os.path.exists(f"{os.environ['HOME']}/{session}")
    runs = count_runs(session, 1) if is_known else None

    def work():
        plan = ["sh", f"{folder}/plan.sh"]
        done = subprocess.run(plan, input=prompt, stdout=subprocess.PIPE, text=True)
        output, _, message = done.stdout.rstrip().rpartition("\n")
        return done.returncode, output, message or "Done."

    return {"claude": claude, "codex": codex, "gemini": gemini}[program](session, runs, work)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
