"""Gemini CLI."""

import os
import re

from minerctl import paths
from minerctl.wire import Json
from minerd.endings import EndCause
from minerd.fleet.adapter import Adapter, Launch, Usage, default_flag, describe_call, tool_output
from minerd.fleet.messages import Obstacle

_POLICY = os.path.join(os.path.dirname(__file__), "gemini-policy.toml")
# After an API error, the exit code is the HTTP status modulo 256.
_TOO_MANY_REQUESTS, _UNAUTHORIZED, _BAD_REQUEST = 429 % 256, 401 % 256, 400 % 256
_SERVER_ERRORS = {status % 256 for status in (500, 502, 503, 504)}
_NO_LOGIN = 41
_RESET = re.compile(
    r"(?:reset|retry) (?:after|in) (?:(\d{1,9})h)? ?(?:(\d{1,9})m(?!s))? ?(?:(\d{1,9})[.\d]*s)?"
)
_LONGEST_MESSAGE = 100_000


class Gemini(Adapter):
    program = "gemini"
    permissions = (
        "Gemini CLI may edit files in its workspace, fetch web pages, and run shell commands as "
        "you, with no sandbox"
    )
    login_command = "gemini"
    resume_command = "gemini --resume"
    model_variables = (
        *("GEMINI_API_KEY", "GEMINI_MODEL", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT"),
        *("GOOGLE_CLOUD_LOCATION", "GOOGLE_GEMINI_", "GOOGLE_GENAI_", "GOOGLE_VERTEX_"),
    )
    expands_at_words = True
    blanked_git_settings = ("credential.helper", "core.sshCommand")
    # After an unknown flag, Gemini CLI would not check the values of the others.
    refused_flags = ("--output-format", "minerd")

    def __init__(self) -> None:
        super().__init__()
        self._is_mid_message = False
        self._calls: dict[str, str] = {}

    @staticmethod
    def command(launch: Launch) -> list[str]:
        flags, session_id, is_sandboxed, _ = launch
        # Naming any policy hides the user's own folder of them, so that is named too.
        home = paths.absolute(paths.setting("GEMINI_CLI_HOME") or "~")
        policies = ["--policy", _POLICY, "--policy", os.path.join(home, ".gemini", "policies")]
        mode = "yolo" if is_sandboxed else "auto_edit"
        return [
            "gemini",
            *default_flag(flags, ["--approval-mode", mode], "--yolo", "-y"),
            *([] if is_sandboxed else policies),
            *("--skip-trust", "-o", "stream-json"),
            *(["--resume", session_id] if session_id else []),
            *flags,
        ]

    def read(self, event: Json, now: float) -> str | None:
        """A message comes in pieces, and ends at the next event of another kind."""
        was_mid_message, self._is_mid_message = self._is_mid_message, False
        match event:
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                start = self.last_message if was_mid_message else ""
                self.message(f"{start}{piece}"[-_LONGEST_MESSAGE:])
                self._is_mid_message = True
                return piece if was_mid_message else f"\n{piece}"
        text = self._read_other(event)
        return text if text is None or not was_mid_message else f"\n{text}"

    def _read_other(self, event: Json) -> str | None:
        match event:
            case {"type": "init", "session_id": str(session_id)}:
                self.session_id = session_id
            case {"type": "message"}:
                pass  # This is the echo of our prompt.
            case {"type": "tool_use", "tool_name": str(name)}:
                self._calls[str(event.get("tool_id"))] = describe_call(
                    name, event.get("parameters")
                )
                return self.tool_call(name, event.get("parameters"))
            case {"type": "tool_result"}:
                call = self._calls.pop(str(event.get("tool_id")), "a tool")
                if (event.get("error") or {}).get("type") == "policy_violation":
                    self.denied.append(call)
                return tool_output(event.get("output"))
            case {"type": "error", "message": str(message)}:
                return self.retry(message)
            case {"type": "result"}:
                self.has_finished = True
                if isinstance(stats := event.get("stats"), dict):
                    keys = ("input_tokens", "cached", "output_tokens")
                    self.usage = Usage.including_cached(*map(stats.get, keys))
                if event.get("status") == "error":
                    return self.fail(str((event.get("error") or {}).get("message", "it failed")))
            case _:
                return None
        return ""

    def exited(self, code: int) -> None:
        error = self.error or ""
        # A wrong key is a bad request, but so is a prompt that is too long.
        has_bad_key = code == _BAD_REQUEST and re.search("api.key", error, re.IGNORECASE)
        if code == _TOO_MANY_REQUESTS:
            self.obstacle = Obstacle(EndCause.USAGE_LIMIT, _seconds_to_reset(error))
        elif code in (_UNAUTHORIZED, _NO_LOGIN) or has_bad_key:
            self.obstacle = Obstacle(EndCause.LOGIN)
        elif code in _SERVER_ERRORS or (code and "fetch failed" in error):
            self.obstacle = Obstacle(EndCause.MODEL_OUTAGE)


def _seconds_to_reset(error: str) -> float | None:
    if (stated := _RESET.search(error)) is None:
        return None
    hours, minutes, seconds = (int(part or 0) for part in stated.groups())
    return hours * 3600 + minutes * 60 + seconds
