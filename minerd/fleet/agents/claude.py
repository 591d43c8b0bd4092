"""Claude Code."""

from minerctl.wire import Json
from minerd.fleet.adapter import (
    Adapter,
    Usage,
    default_flag,
    describe_call,
    figure,
    notice,
    tool_output,
)
from minerd.fleet.messages import Obstacle, ObstacleKind

_OBSTACLES = {
    "rate_limit": ObstacleKind.USAGE_LIMIT,
    "billing_error": ObstacleKind.LOGIN,
    "authentication_failed": ObstacleKind.LOGIN,
}


class Claude(Adapter):
    program = "claude"
    permissions = (
        "Claude Code may edit files in its workspace, and run any shell command as you, "
        "with no sandbox"
    )
    reports_cost = True

    def __init__(self) -> None:
        super().__init__()
        self._api_error: str | None = None
        self._resets_at: float | None = None

    @staticmethod
    def command(flags: list[str], session_id: str | None) -> list[str]:
        return [
            *("claude", "-p", "--output-format", "stream-json"),
            *default_flag(flags, ["--permission-mode", "acceptEdits"]),
            *default_flag(flags, ["--allowedTools", "Bash,mcp__minerd"], "--allowed-tools"),
            "--verbose",
            *(["--resume", session_id] if session_id else []),
            *flags,
        ]

    def read(self, event: Json, now: float) -> str | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.session_id = session_id
            case {"type": "system", "subtype": "api_retry"}:
                return self.retry(f"trying again: {event.get('error')}")
            case {"type": "system" | "tool_progress" | "stream_event"}:
                pass
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                is_reached = limit.get("status") == "rejected"
                self._resets_at = figure(limit.get("resetsAt")) if is_reached else None
            case {"type": "assistant", "error": str(kind)}:
                self._api_error = kind
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                self._api_error = None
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
        if kind := _OBSTACLES.get(self._api_error or ""):
            resets_at = self._resets_at if kind is ObstacleKind.USAGE_LIMIT else None
            self.obstacle = Obstacle(kind, resets_at and resets_at - now)
        error = _text_of(result.get("result") or result.get("errors") or result.get("subtype"))
        return text + self.fail(error or "Claude Code failed")

    def _read_usage(self, result: Json) -> None:
        """Only `modelUsage` includes the subagents, so it is preferred where there is one."""
        if isinstance(usage := result.get("usage"), dict):
            self.usage = Usage(
                figure(usage.get("input_tokens"), usage.get("cache_creation_input_tokens")),
                figure(usage.get("cache_read_input_tokens")),
                figure(usage.get("output_tokens")),
            )
        models = (result.get("modelUsage") or {}).values()

        def total(*keys: str) -> float | None:
            return figure(*(model.get(key) for model in models for key in keys))

        self.session_usage = Usage(
            total("inputTokens", "cacheCreationInputTokens"),
            total("cacheReadInputTokens"),
            total("outputTokens"),
            figure(result.get("total_cost_usd")),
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
