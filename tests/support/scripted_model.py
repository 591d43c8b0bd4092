"""A model that follows a script, behind the APIs that Claude Code, Codex and Gemini CLI call."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

INPUT, CACHED, OUTPUT = 100, 1000, 10
"""The tokens of each answer."""
RESETS_IN = 5 * 3600
LIMIT, BAD_LOGIN = 429, 401


class Call(NamedTuple):
    """A step that uses a tool. Any other step is a message, or the HTTP status of a refusal."""

    tool: str
    arguments: dict


def _new_id():
    return os.urandom(6).hex()


class Anthropic:
    path = "/v1/messages"

    def shell(self, command):
        return Call("Bash", {"command": command})

    def write(self, path, text):
        return Call("Write", {"file_path": path, "content": text})

    def mcp(self, tool, **arguments):
        return Call(f"mcp__minerd__{tool}", arguments)

    def events(self, step):
        if isinstance(step, Call):
            block = {"type": "tool_use", "id": f"toolu_{_new_id()}", "name": step.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
        usage = {"input_tokens": INPUT, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
        message = {"id": f"msg_{_new_id()}", "type": "message", "role": "assistant", "content": []}
        stop = {"stop_reason": "tool_use" if isinstance(step, Call) else "end_turn"}
        return [
            {"type": "message_start", "message": {**message, "model": "model", "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]

    def refusal(self, status):
        if status == BAD_LOGIN:
            return {}, {"type": "authentication_error", "message": "Invalid bearer token"}
        reset = int(time.time()) + RESETS_IN
        limit = {"status": "rejected", "reset": reset, "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
        return headers, {"type": "rate_limit_error", "message": "Rate limited"}


class OpenAI:
    path = "/v1/responses"

    def shell(self, command):
        return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})

    def write(self, path, text):
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
        return self.shell(f"apply_patch <<'END'\n{patch}\nEND")

    def mcp(self, tool, **arguments):
        return Call(f"mcp__minerd.{tool}", arguments)

    def events(self, step):
        if isinstance(step, Call):
            namespace, _, name = step.tool.rpartition(".")
            item = {"type": "function_call", "call_id": _new_id(), "name": name}
            item |= {"namespace": namespace or None, "arguments": json.dumps(step.arguments)}
        else:
            content = [{"type": "output_text", "text": step}]
            item = {"type": "message", "role": "assistant", "id": _new_id(), "content": content}
        usage = {
            "input_tokens": INPUT + CACHED,
            "input_tokens_details": {"cached_tokens": CACHED},
            "output_tokens": OUTPUT,
            "total_tokens": INPUT + CACHED + OUTPUT,
        }
        response = {"id": f"resp_{_new_id()}"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {**response, "usage": usage}},
        ]

    def refusal(self, status):
        if status == BAD_LOGIN:
            return {}, {"code": "invalid_api_key", "message": "Incorrect API key provided"}
        return {}, {"type": "usage_limit_reached", "resets_at": int(time.time()) + RESETS_IN}


class Google:
    path = ":streamGenerateContent"

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def write(self, path, text):
        return Call("write_file", {"file_path": path, "content": text})

    def mcp(self, tool, **arguments):
        return Call(f"mcp_minerd_{tool}", {**arguments, "wait_for_previous": True})

    def events(self, step):
        is_call = isinstance(step, Call)
        call = is_call and {"functionCall": {"name": step.tool, "args": step.arguments}}
        content = {"role": "model", "parts": [call or {"text": step}]}
        usage = {
            "promptTokenCount": INPUT + CACHED,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": OUTPUT,
            "totalTokenCount": INPUT + CACHED + OUTPUT,
        }
        candidate = {"content": content, "finishReason": "STOP"}
        return [{"candidates": [candidate], "usageMetadata": usage}]

    def refusal(self, status):
        if status == BAD_LOGIN:
            return {}, {"code": status, "status": "UNAUTHENTICATED", "message": "Bad credentials"}
        retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{RESETS_IN}s"}
        error = {"code": status, "status": "RESOURCE_EXHAUSTED", "message": "Quota exceeded."}
        return {}, {**error, "details": [retry]}


def _framed(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        model, api = self.server, self.server.api
        if not self.path.partition("?")[0].endswith(api.path):
            return self._reply(404, "application/json", "{}")
        step = model.next_step(request)
        if isinstance(step, int):
            headers, error = api.refusal(step)
            return self._reply(step, "application/json", json.dumps({"error": error}), headers)
        return self._reply(200, "text/event-stream", "".join(map(_framed, api.events(step))))

    def _reply(self, status, kind, text, headers=()):
        body = text.encode()
        self.send_response(status)
        for name, value in {
            "content-type": kind,
            "content-length": len(body),
            **dict(headers),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api = api
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        """The bodies of the requests since the script was set."""
        self._steps = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def follow(self, *steps):
        """Answer each request with the next step. The last one is repeated."""
        self._steps, self.requests = list(steps), []

    def next_step(self, request):
        self.requests.append(request)
        return self._steps.pop(0) if len(self._steps) > 1 else self._steps[0]
