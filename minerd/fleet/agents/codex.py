"""Codex."""

import glob
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from minerctl.wire import Json
from minerd.endings import EndCause
from minerd.fleet.adapter import Adapter, Launch, Usage, default_flag, notice, tool_output
from minerd.fleet.messages import Obstacle

_NO_LOGIN = re.compile(
    "Quota exceeded|could not be refreshed|401 Unauthorized|out of credits|hit your spend cap"
    "|To use Codex with your ChatGPT plan|Missing environment variable"
)
_NO_MODEL = re.compile(
    r"exceeded retry limit|at capacity|high demand|unexpected status 5\d\d|stream disconnected"
    "|Connection failed|error sending request"
)
_RESET = re.compile(r"[Tt]ry again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)")
_CHOOSES_SANDBOX = ("-s", "--approve-for-me", "--dangerously-bypass-approvals-and-sandbox")


class Codex(Adapter):
    program = "codex"
    permissions = (
        "Codex may run any command in its own sandbox, which can read all your files and use the "
        "network, but writes only to its workspace and the temporary folders"
    )
    login_command = "codex login"
    resume_command = "codex resume"
    model_variables = ("OPENAI_", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN")
    key_variable = "CODEX_API_KEY"

    @staticmethod
    def command(launch: Launch) -> list[str]:
        flags, session_id, is_sandboxed, _ = launch
        # Inside our sandbox, its own would only keep package managers from their caches.
        own_sandbox = "danger-full-access" if is_sandboxed else "workspace-write"
        return [
            *("codex", "exec"),
            *default_flag(flags, ["--sandbox", own_sandbox], *_CHOOSES_SANDBOX),
            # Without these two, the sandbox allows no commit, no push and no `minerctl`.
            *("--add-dir", ".git"),
            *("-c", "sandbox_workspace_write.network_access=true"),
            *("-c", 'approval_policy="never"'),
            # A login shell may reset the PATH, which leads to `minerctl` and the user's tools.
            *("-c", "allow_login_shell=false"),
            *flags,
            "--json",
            *(["resume", session_id] if session_id else []),
            "-",
        ]

    def read(self, event: Json, now: float) -> str | None:
        match event:
            case {"type": "thread.started", "thread_id": str(thread_id)}:
                self.session_id = thread_id
            case {"type": "item.started", "item": {"type": "command_execution"} as item}:
                return self.tool_call("shell", item)
            case {"type": "turn.started" | "item.started" | "item.updated"}:
                pass
            case {"type": "item.completed", "item": dict(item)}:
                return self._read_item(item)
            case {"type": "error", "message": str(message)}:
                return self.retry(message)
            case {"type": "turn.completed", "usage": dict(usage)}:
                self.has_finished, self.session_usage = True, _tokens_in(usage)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.has_finished, self.obstacle = True, _obstacle_in(message, now)
                return self.fail(message)
            case _:
                return None
        return ""

    def session_files(self, variables: Mapping[str, str]) -> str | None:
        folder = variables.get("CODEX_HOME") or f"{variables.get('HOME')}/.codex"
        name = f"rollout-*-{glob.escape(self.session_id or '')}.jsonl"
        return f"{glob.escape(folder)}/sessions/*/*/*/{name}"

    def read_saved(self, event: Json) -> None:
        match event.get("payload"):
            case {"type": "token_count", "info": {"total_token_usage": dict(usage)}}:
                self.session_usage = _tokens_in(usage)

    def _read_item(self, item: Json) -> str | None:
        match item:
            case {"type": "agent_message", "text": str(text)}:
                return self.message(text)
            case {"type": "command_execution", "status": "declined", "command": str(command)}:
                self.denied.append(f"$ {command}")
                return notice("denied")
            case {"type": "command_execution"}:
                ending = notice(f"exit {item['exit_code']}") if item.get("exit_code") else ""
                return tool_output(item.get("aggregated_output")) + ending
            case {"type": "file_change", "changes": list(changes)}:
                return self.tool_call("edit", " ".join(change["path"] for change in changes))
            case {"type": "mcp_tool_call", "tool": str(tool)}:
                return self.tool_call(tool, item.get("arguments"))
            case {"type": "web_search"}:
                return self.tool_call("search", item.get("query"))
            case {"type": "error", "message": str(message)}:
                return notice(message)
            case {"type": "reasoning" | "todo_list"}:
                return ""
        return None


def _tokens_in(usage: Json) -> Usage:
    keys = ("input_tokens", "cached_input_tokens", "output_tokens")
    return Usage.including_cached(*map(usage.get, keys))


def _obstacle_in(message: str, now: float) -> Obstacle | None:
    """`turn.failed` has no code, so its message is all that there is to go by."""
    if "hit your usage limit" in message:
        return Obstacle(EndCause.USAGE_LIMIT, _seconds_to_reset(message, now))
    if _NO_LOGIN.search(message):
        return Obstacle(EndCause.LOGIN)
    return Obstacle(EndCause.MODEL_OUTAGE) if _NO_MODEL.search(message) else None


def _seconds_to_reset(message: str, now: float) -> float | None:
    """The time is local, and has no date if it is today."""
    if stated := _RESET.search(message):
        day, year, time = stated.groups()
        date = f"{day} {year}" if day else f"{datetime.fromtimestamp(now):%b %d %Y}"
        with suppress(ValueError):
            return datetime.strptime(f"{date} {time}", "%b %d %Y %I:%M %p").timestamp() - now
    return None
