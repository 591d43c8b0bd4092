"""Claude Code."""

from collections.abc import Mapping
from typing import ClassVar

from minerctl.wire import Json
from minerd.endings import EndCause
from minerd.fleet.adapter import (
    Adapter,
    Launch,
    Usage,
    default_flag,
    describe_call,
    figure,
    notice,
    tool_output,
)
from minerd.fleet.messages import Obstacle

_CAUSES = {
    "rate_limit": EndCause.USAGE_LIMIT,
    "overloaded": EndCause.MODEL_OUTAGE,
    "server_error": EndCause.MODEL_OUTAGE,
    "account_on_hold": EndCause.LOGIN,
    "authentication_failed": EndCause.LOGIN,
    "billing_error": EndCause.LOGIN,
    "cloud_credential_error": EndCause.LOGIN,
    "oauth_org_not_allowed": EndCause.LOGIN,
    "org_signin_ended": EndCause.LOGIN,
    "verification_required": EndCause.LOGIN,
    "error_max_budget_usd": EndCause.ISSUE_COST,
}
"""By the kind of an API error, the reason for a failed start, or the subtype of a result."""


class Claude(Adapter):
    program = "claude"
    permissions = (
        "Claude Code may edit files in its workspace, and run any shell command as you, "
        "with no sandbox"
    )
    measures = ("cost", "tokens")
    login_command = "claude auth login"
    resume_command = "claude --resume"
    model_variables = ("ANTHROPIC_", "CLAUDE_CODE_")
    key_variable = "ANTHROPIC_API_KEY"
    expands_at_words = True
    default_variables: ClassVar[Mapping[str, str]] = {
        # A server that is left in the background would keep the program from exiting.
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        # Tests must then run in the foreground, where the usual limit is two minutes.
        "BASH_DEFAULT_TIMEOUT_MS": str(10 * 60_000),
        "BASH_MAX_TIMEOUT_MS": str(120 * 60_000),
    }

    def __init__(self) -> None:
        super().__init__()
        self._api_error: str | None = None
        self._resets_at: float | None = None
        self._answers: dict[str, Usage] = {}
        """The tokens of each answer so far, which are all that a kill leaves."""

    @staticmethod
    def command(launch: Launch) -> list[str]:
        flags, session_id, _, allowance = launch
        return [
            *("claude", "-p", "--output-format", "stream-json"),
            *default_flag(flags, ["--permission-mode", "acceptEdits"]),
            *default_flag(flags, ["--allowedTools", "Bash,mcp__minerd"], "--allowed-tools"),
            *(default_flag(flags, ["--max-budget-usd", f"{allowance:f}"]) if allowance else []),
            "--verbose",
            *(["--resume", session_id] if session_id else []),
            *flags,
        ]

    def read(self, event: Json, now: float) -> str | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                source = event.get("apiKeySource")
                self.session_id = session_id
                self.api_key = source if isinstance(source, str) and source != "none" else None
            case {"type": "system", "subtype": "api_retry"}:
                return self.retry(f"trying again: {event.get('error')}")
            case {"type": "system" | "tool_progress" | "stream_event"}:
                pass
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                is_reached = limit.get("status") == "rejected"
                self._resets_at = figure(limit.get("resetsAt")) if is_reached else None
            case {"type": "assistant", "error": str(kind)}:
                self._api_error = kind
            case {"type": "assistant", "message": {"content": list(blocks)} as message}:
                self._api_error = None
                self._count_answer(message)
                return "".join(map(self._read_block, blocks))
            case {"type": "user", "message": {"content": content}}:
                return tool_output(_text_of(content))
            case {"type": "result"}:
                return self._read_result(event, now)
            case _:
                return None
        return ""

    def _read_block(self, block: object) -> str:
        match block:
            case {"type": "text", "text": str(text)}:
                return self.message(text)
            case {"type": "tool_use", "name": str(name), "input": arguments}:
                return self.tool_call(name, arguments)
        return ""

    def _read_result(self, result: Json, now: float) -> str:
        self.has_finished = True
        self._read_usage(result)
        denials = [
            describe_call(str(denial.get("tool_name")), denial.get("tool_input"))
            for denial in result.get("permission_denials") or ()
        ]
        self.denied += denials
        text = "".join(notice(f"denied: {denial}") for denial in denials)
        if not result.get("is_error"):
            self.error = self.obstacle = None
            self.last_message = _text_of(result.get("result")) or self.last_message
            return text
        kinds = (result.get("subtype"), result.get("startup_failure_reason"), self._api_error)
        if cause := next((_CAUSES[kind] for kind in map(str, kinds) if kind in _CAUSES), None):
            resets_at = self._resets_at if cause is EndCause.USAGE_LIMIT else None
            self.obstacle = Obstacle(cause, resets_at and resets_at - now)
        error = _text_of(result.get("result") or result.get("errors") or result.get("subtype"))
        return text + self.fail(error or "Claude Code failed")

    def _count_answer(self, message: Json) -> None:
        """Each block of an answer comes as an event of its own, with the whole answer's tokens."""
        if isinstance(usage := message.get("usage"), dict):
            self.has_worked = True
            self._answers[str(message.get("id", len(self._answers)))] = _tokens_in(usage)
            self.usage = Usage(
                *(figure(*each) for each in zip(*self._answers.values(), strict=True))
            )

    def _read_usage(self, result: Json) -> None:
        """Only `modelUsage` includes the subagents, so it is preferred where there is one."""
        if isinstance(usage := result.get("usage"), dict):
            self.usage = _tokens_in(usage)
        models = (result.get("modelUsage") or {}).values()

        def total(*keys: str) -> float | None:
            return figure(*(model.get(key) for model in models for key in keys))

        self.session_usage = Usage(
            total("inputTokens", "cacheCreationInputTokens"),
            total("cacheReadInputTokens"),
            total("outputTokens"),
            figure(result.get("total_cost_usd")),
        )


def _tokens_in(usage: Json) -> Usage:
    return Usage(
        figure(usage.get("input_tokens"), usage.get("cache_creation_input_tokens")),
        figure(usage.get("cache_read_input_tokens")),
        figure(usage.get("output_tokens")),
    )


def _text_of(content: object) -> str:
    """Content is a string, a block that holds content, or a list of either."""
    match content:
        case str():
            return content
        case list():
            return "\n".join(filter(None, map(_text_of, content)))
        case {"text": inner} | {"content": inner}:
            return _text_of(inner)
    return ""
