"""Codex."""

import re
from contextlib import suppress
from datetime import datetime

from minerctl.wire import Json
from minerd.fleet.adapter import Adapter, Usage, default_flag, notice, tool_output
from minerd.fleet.messages import Obstacle, ObstacleKind

_NO_LOGIN = ("Quota exceeded", "could not be refreshed", "401 Unauthorized")
_RESET = re.compile(r"[Tt]ry again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)")
_CHOOSES_SANDBOX = ("-s", "--approve-for-me", "--dangerously-bypass-approvals-and-sandbox")


class Codex(Adapter):
    program = "codex"
    permissions = (
        "Codex may run any command in its own sandbox, which can read all your files and use the "
        "network, but writes only to its workspace and the temporary folders"
    )

    @staticmethod
    def command(flags: list[str], session_id: str | None) -> list[str]:
        return [
            *("codex", "exec"),
            *default_flag(flags, ["--sandbox", "workspace-write"], *_CHOOSES_SANDBOX),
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
                keys = ("input_tokens", "cached_input_tokens", "output_tokens")
                self.session_usage = Usage.including_cached(*map(usage.get, keys))
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.obstacle = _obstacle_in(message, now)
                return self.fail(message)
            case _:
                return None
        return ""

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


def _obstacle_in(message: str, now: float) -> Obstacle | None:
    """`turn.failed` has no code, so its message is all that there is to go by."""
    if "hit your usage limit" in message:
        return Obstacle(ObstacleKind.USAGE_LIMIT, _seconds_to_reset(message, now))
    return Obstacle(ObstacleKind.LOGIN) if any(words in message for words in _NO_LOGIN) else None


def _seconds_to_reset(message: str, now: float) -> float | None:
    """The time is local, and has no date if it is today."""
    if stated := _RESET.search(message):
        day, year, time = stated.groups()
        date = f"{day} {year}" if day else f"{datetime.fromtimestamp(now):%b %d %Y}"
        with suppress(ValueError):
            return datetime.strptime(f"{date} {time}", "%b %d %Y %I:%M %p").timestamp() - now
    return None
