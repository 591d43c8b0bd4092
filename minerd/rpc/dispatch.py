"""From a request line to a reply line.

The line is parsed once, here, and jsonrpcserver runs each call in turn and shapes its reply.
Its own entry point would run a batch's members at once, fail them all for one bad member, and
spend as long again on checking signatures, which the typed parameters make needless.
"""

import logging
import re
import time
import warnings
from itertools import accumulate
from typing import Any

import msgspec
from anyio.lowlevel import checkpoint

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from jsonrpcserver import codes
    from jsonrpcserver.async_dispatcher import call as call_method
    from jsonrpcserver.dispatcher import to_response
    from jsonrpcserver.request import Request
    from jsonrpcserver.response import to_serializable_one
    from jsonrpcserver.result import Error, Result, Success

from minerctl import MinerdError, __version__
from minerd.core import Core
from minerd.line import Caller
from minerd.rpc import limits
from minerd.rpc.handlers import METHODS
from minerd.rpc.registry import Method

log = logging.getLogger(__name__)

OUR_ERROR_CODE = 1000
_ABSENT = object()
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def _failure(code: int, message: str, kind: str, detail: str, call_id: object = None) -> bytes:
    error = {"code": code, "message": message, "data": {"kind": kind, "detail": detail}}
    return _encode({"jsonrpc": "2.0", "error": error, "id": call_id})


def refusal(error: MinerdError, call_id: object = None) -> bytes:
    """The reply to a request, or a connection, that is not served at all."""
    code = codes.ERROR_INVALID_REQUEST if error.kind == "limit_exceeded" else OUR_ERROR_CODE
    return _failure(code, str(error), error.kind, error.detail, call_id)


def _invalid(detail: str, call_id: object = None) -> bytes:
    return _failure(
        codes.ERROR_INVALID_REQUEST, "Invalid Request", "invalid_request", detail, call_id
    )


def _nests_too_deep(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= limits.NESTING:
        return False
    brackets = _STRING.sub(b"", line).translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > limits.NESTING for depth in depths)


def _read_params(method: Method, given: object) -> Any:
    if isinstance(given, list) and given:
        raise MinerdError("invalid_params", "params: give them by name, in an object")
    try:
        return msgspec.convert(given or {}, method.params)
    except msgspec.ValidationError as error:
        problem, _, place = str(error)[:400].partition(" - at `$.")
        detail = f"{place.rstrip('`')}: {problem}" if place else problem
        if not place and ": " in problem:  # One of our own checks, which gives its remedy.
            raise MinerdError("invalid_params", detail) from None
        hint = f"`rpc.discover` lists what {method.name} takes"
        raise MinerdError("invalid_params", f"{detail}; {hint}") from None


def _adapt(core: Core, method: Method) -> Any:
    """Wrap a handler for jsonrpcserver, which would otherwise pass on an exception's text."""

    async def call(caller: Caller, given: object) -> Result:
        started = time.perf_counter()
        outcome = "ok"
        try:
            params = _read_params(method, given)
            result = _encode(await method.handler(core, caller, params))
            if getattr(params, "dry_run", False):
                result = _encode({**_decode(result), "outcome": "dry_run"})
            return Success(msgspec.Raw(result))
        except MinerdError as error:
            outcome = error.kind
            code = codes.ERROR_INVALID_PARAMS if outcome == "invalid_params" else OUR_ERROR_CODE
            return Error(code, str(error), {"kind": error.kind, **error.data})
        except Exception:
            outcome = "internal_error"
            log.exception("%s failed", method.name)
            message = "internal_error: the call failed inside the daemon; its log has the details"
            return Error(codes.ERROR_INTERNAL_ERROR, message, {"kind": outcome})
        finally:
            core.tally.note_call(method.name, outcome, time.perf_counter() - started)

    return call


class Dispatcher:
    def __init__(self, core: Core) -> None:
        self._methods = {name: _adapt(core, method) for name, method in METHODS.items()}

    async def answer(self, line: bytes, caller: Caller) -> bytes | None:
        """The reply, without its newline; None if none is due."""
        if _nests_too_deep(line):
            return refusal(
                limits.exceeded(f"nesting is limited to {limits.NESTING} levels; flatten it")
            )
        try:
            message = _decode(line)
        except (msgspec.DecodeError, UnicodeError):
            detail = "send one JSON value a line, in UTF-8"
            return _failure(codes.ERROR_PARSE_ERROR, "Parse error", "parse_error", detail)
        if not isinstance(message, list):
            return await self._answer_one(message, caller)
        if not message:
            return _invalid("a batch must hold at least one call")
        if len(message) > limits.BATCH_CALLS:
            return refusal(limits.exceeded("a batch is limited to 1,000 calls; split it"))
        replies: list[bytes] = []
        size = 0
        for member in message:
            if reply := await self._answer_one(member, caller, size > limits.BATCH_REPLY_BYTES):
                replies.append(reply)
                size += len(reply)
                caller.holds(len(line) + size)
            await checkpoint()
        return b"[" + b",".join(replies) + b"]" if replies else None

    async def _answer_one(
        self, message: object, caller: Caller, no_room: bool = False
    ) -> bytes | None:
        if not isinstance(message, dict):
            return _invalid("a request must be an object")
        call_id = message.get("id", _ABSENT)
        reply_id = None if call_id is _ABSENT else call_id
        if isinstance(reply_id, bool | list | dict):
            return _invalid("id must be a string, a number or null")
        name, given = message.get("method"), message.get("params", [])
        if message.get("jsonrpc") != "2.0" or not isinstance(name, str):
            return _invalid(
                'a request needs "jsonrpc": "2.0" and a method that is a string', reply_id
            )
        if not isinstance(given, dict | list):
            return _invalid("params must be an object", reply_id)
        if no_room and call_id is not _ABSENT:
            detail = "a batch's reply is limited to 8 MiB, so this call was not run; send it again"
            return refusal(limits.exceeded(detail), reply_id)
        if name not in self._methods:
            detail = f"minerd {__version__} has no such method; `rpc.discover` lists them"
            reply = _failure(
                codes.ERROR_METHOD_NOT_FOUND,
                "Method not found",
                "method_not_found",
                detail,
                reply_id,
            )
            return None if call_id is _ABSENT else reply
        request = Request(name, [given], reply_id)
        result = await call_method(request, caller, self._methods[name])
        if call_id is _ABSENT:
            return None
        return _encode(to_serializable_one(to_response(request, result)))
