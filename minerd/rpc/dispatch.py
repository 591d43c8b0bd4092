"""From a request line to a reply line.

The line is parsed and checked once, here, and jsonrpcserver is handed one call at a time: it would
fail a whole batch for one bad member. It routes the call, and we await the handler that this has
begun: its async entry point would do that in a task of its own, and cancel through its shields.
"""

import logging
import re
import time
import warnings
from collections.abc import Callable
from inspect import Signature
from itertools import accumulate
from typing import Any, Protocol, get_args

import msgspec
from anyio.lowlevel import checkpoint
from msgspec import UNSET, Raw

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from jsonrpcserver import Result, Success, dispatch_to_serializable

from minerctl import MinerdError, __version__
from minerd.admin.call_metrics import CallMetrics
from minerd.rpc import limits
from minerd.rpc.handlers import METHODS
from minerd.rpc.registry import Method
from minerd.tasks.caller import Caller

log = logging.getLogger(__name__)

_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND = -32700, -32600, -32601
_INVALID_PARAMS, _INTERNAL_ERROR = -32602, -32603
OUR_ERROR_CODE = 1000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class Parts(Protocol):
    tally: CallMetrics

    def service(self, kind: type) -> object: ...


class _Envelope(msgspec.Struct):
    """Parameters stay text until their type is known: a megabyte of `[],` would become twenty."""

    jsonrpc: Any = None
    method: Any = None
    params: Raw = Raw(b"{}")
    id: Any = UNSET


class _Fault(msgspec.Struct):
    code: int
    message: str
    data: dict[str, object]


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_message: Callable[[bytes], list[Raw] | _Envelope] = msgspec.json.Decoder(
    list[Raw] | _Envelope
).decode


def _failure(code: int, message: str, kind: str, detail: str, call_id: object = None) -> bytes:
    error = {"code": code, "message": message, "data": {"kind": kind, "detail": detail}}
    return _encode({"jsonrpc": "2.0", "error": error, "id": call_id})


def refusal(error: MinerdError, call_id: object = None) -> bytes:
    """The reply to a request, or a connection, that is not served at all."""
    code = _INVALID_REQUEST if error.kind == "limit_exceeded" else OUR_ERROR_CODE
    return _failure(code, str(error), error.kind, error.detail, call_id)


def _invalid(detail: str, call_id: object = None) -> bytes:
    return _failure(_INVALID_REQUEST, "Invalid Request", "invalid_request", detail, call_id)


def _no_such_method(call_id: object) -> bytes:
    code = _METHOD_NOT_FOUND
    detail = f"minerd {__version__} has no such method; `rpc.discover` lists them"
    return _failure(code, "Method not found", "method_not_found", detail, call_id)


def _nests_too_deep(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= limits.NESTING:
        return False
    brackets = _STRING.sub(b"", line).translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > limits.NESTING for depth in depths)


def _choices(method: Method, name: str) -> list[str]:
    kinds = (f.type for f in msgspec.structs.fields(method.params) if f.encode_name == name)
    kind = next(kinds, None)
    return [
        value
        for option in (kind, *get_args(kind))
        for value in get_args(option)
        if isinstance(value, str)
    ]


def _read_params(method: Method, given: Raw) -> Any:
    if memoryview(given)[0] == ord("["):
        if bytes(given)[1:-1].strip():
            raise MinerdError("invalid_params", "params: give them by name, in an object")
        given = Raw(b"{}")
    try:
        return msgspec.json.decode(given, type=method.params)
    except msgspec.DecodeError as error:
        problem, found, place = str(error).rpartition(" - at `$.")
        problem, place = (problem[:400], place[:100]) if found else (place[:400], "")
        detail = f"{place.rstrip('`')}: {problem}" if place else problem
        if not place and ": " in problem:  # One of our own checks, which gives its remedy.
            raise MinerdError("invalid_params", detail) from None
        hint = f"`rpc.discover` lists what {method.name} takes"
        if problem.startswith("Invalid enum value"):
            hint = f"use one of {', '.join(_choices(method, place.rstrip('`')))}"
        raise MinerdError("invalid_params", f"{detail}; {hint}") from None


class _AnyArguments(Signature):
    """Spares jsonrpcserver inspecting each call, which the typed parameters make needless."""

    def bind(self, *args: Any, **kwargs: Any) -> Any:
        return None


def _as_it_is(request: Any) -> Any:
    return request


def _adapt(method: Method, parts: Parts) -> Callable[[Caller, Raw], Result]:
    """A method for jsonrpcserver. Its result is the call, begun, for the dispatcher to await."""
    services = {name: parts.service(kind) for name, kind in method.services.items()}
    tally = parts.tally

    async def run(caller: Caller, given: Raw) -> Raw | _Fault:
        started = time.perf_counter()
        outcome = "ok"
        try:
            params = _read_params(method, given)
            extra = {"caller": caller} if method.wants_caller else {}
            result = _encode(await method.handler(params=params, **services, **extra))
            if getattr(params, "dry_run", False):
                result = _encode({**_decode(result), "outcome": "dry_run"})
            return Raw(result)
        except MinerdError as error:
            outcome = error.kind
            code = _INVALID_PARAMS if outcome == "invalid_params" else OUR_ERROR_CODE
            return _Fault(code, str(error), {"kind": error.kind, **error.data})
        except Exception:
            outcome = "internal_error"
            log.exception("%s failed", method.name)
            message = "internal_error: the call failed inside the daemon; its log has the details"
            return _Fault(_INTERNAL_ERROR, message, {"kind": outcome})
        finally:
            tally.note_call(method.name, outcome, time.perf_counter() - started)

    def begin(caller: Caller, given: Raw) -> Result:
        return Success(run(caller, given))

    begin.__signature__ = _AnyArguments()  # type: ignore[attr-defined]
    return begin


def _parse(line: bytes) -> list[Raw] | _Envelope | None:
    """A batch, a request, or None for any other JSON."""
    if not line.isascii():
        line.decode()
    try:
        return _decode_message(line)
    except msgspec.ValidationError:
        _decode(line)
        return None


def _parse_member(member: Raw) -> _Envelope | None:
    try:
        return _decode_envelope(member)
    except msgspec.DecodeError:
        return None


class Dispatcher:
    def __init__(self, parts: Parts) -> None:
        self._methods = {name: _adapt(method, parts) for name, method in METHODS.items()}

    async def answer(self, line: bytes, caller: Caller) -> bytes | None:
        """The reply, without its newline; None if none is due."""
        if _nests_too_deep(line):
            return refusal(limits.exceeded("nesting is limited to 64 levels; flatten it"))
        try:
            message = _parse(line)
        except (msgspec.DecodeError, UnicodeError):
            detail = "send one JSON value a line, in UTF-8"
            return _failure(_PARSE_ERROR, "Parse error", "parse_error", detail)
        if not isinstance(message, list):
            return await self._answer_one(message, caller)
        if not message:
            return _invalid("a batch must hold at least one call")
        if len(message) > limits.BATCH_CALLS:
            return refusal(limits.exceeded("a batch is limited to 1,000 calls; split it"))
        replies: list[bytes] = []
        size = 0
        for member in message:
            no_room = size > limits.BATCH_REPLY_BYTES
            if reply := await self._answer_one(_parse_member(member), caller, no_room):
                replies.append(reply)
                size += len(reply)
            await checkpoint()
            if not caller.holds(len(line) + size):
                return None
        return b"[" + b",".join(replies) + b"]" if replies else None

    async def _answer_one(
        self, message: _Envelope | None, caller: Caller, no_room: bool = False
    ) -> bytes | None:
        if message is None:
            return _invalid("a request must be an object")
        name, wants_reply = message.method, message.id is not UNSET
        call_id = message.id if wants_reply else None
        if isinstance(call_id, bool | list | dict):
            return _invalid("id must be a string, a number or null")
        if message.jsonrpc != "2.0" or not isinstance(name, str):
            return _invalid('a request needs "jsonrpc": "2.0" and a method as a string', call_id)
        if memoryview(message.params)[0] not in b"{[":
            return _invalid("params must be an object", call_id)
        if no_room and wants_reply:
            detail = "a batch's reply is limited to 8 MiB, so this call was not run; send it again"
            return refusal(limits.exceeded(detail), call_id)
        if name not in self._methods:
            return _no_such_method(call_id) if wants_reply else None
        request: Any = {"method": name, "params": [caller, message.params], "id": call_id}
        response: Any = dispatch_to_serializable(
            request, self._methods, deserializer=_as_it_is, validator=_as_it_is
        )
        outcome = response["result"] = await response["result"]
        if isinstance(outcome, _Fault):
            response = {"jsonrpc": "2.0", "error": outcome, "id": call_id}
        return _encode(response) if wants_reply else None
