"""From a request line to a reply line.

jsonrpcserver finds each call's method, runs it and builds the response. We parse the line and
check its limits first, and split a batch ourselves, since the library would run the members all
at once and fail them all for one bad member.
"""

import inspect
import logging
import re
import time
import warnings
from collections.abc import Awaitable, Callable
from enum import IntEnum
from itertools import accumulate
from typing import Any, Protocol

import msgspec
from msgspec import UNSET, Raw

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from jsonrpcserver import Error, Result, Success, async_dispatch_to_serializable

from minerctl import MinerdError, __version__
from minerd.admin.call_metrics import CallMetrics
from minerd.rpc import limits
from minerd.rpc.handlers import METHODS
from minerd.rpc.registry import Method
from minerd.tasks.caller import Caller

log = logging.getLogger(__name__)

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class Code(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    MINERD_ERROR = 1000


class Services(Protocol):
    """What the dispatcher needs of the app."""

    call_metrics: CallMetrics

    def service(self, kind: type) -> object: ...


class _Request(msgspec.Struct):
    """Parameters stay text until their type is known: a megabyte of `[],` would become twenty."""

    jsonrpc: Any = None
    method: Any = None
    params: Raw = Raw(b"{}")
    id: Any = UNSET


_encode = msgspec.json.Encoder().encode
_decode_line: Callable[[bytes], list[Raw] | _Request] = msgspec.json.Decoder(
    list[Raw] | _Request
).decode


class Dispatcher:
    def __init__(self, app: Services) -> None:
        self._methods = {name: _rpc_method(method, app) for name, method in METHODS.items()}

    async def answer(self, line: bytes, caller: Caller) -> bytes | None:
        """The reply, without its newline, or None if the line holds only notifications."""
        if _nests_too_deep(line):
            return refusal(limits.exceeded("nesting is limited to 64 levels; flatten it"))
        try:
            message = _parse_line(line)
        except (msgspec.DecodeError, UnicodeError):
            data = {"kind": "parse_error", "detail": "send one JSON value a line, in UTF-8"}
            return _error_reply(Code.PARSE_ERROR, "Parse error", data)
        if isinstance(message, list):
            return await self._answer_batch(message, len(line), caller)
        return await self._answer_request(message, caller)

    async def _answer_batch(self, batch: list[Raw], size: int, caller: Caller) -> bytes | None:
        if not batch:
            return _invalid("a batch must hold at least one call")
        if len(batch) > limits.BATCH_CALLS:
            return refusal(limits.exceeded("a batch is limited to 1,000 calls; split it"))
        replies: list[bytes] = []
        reply_size = 0
        for member in batch:
            is_full = reply_size > limits.BATCH_REPLY_BYTES
            if reply := await self._answer_request(_parse_member(member), caller, is_full):
                replies.append(reply)
                reply_size += len(reply)
            if not caller.holds(size + reply_size):
                return None
        return b"[" + b",".join(replies) + b"]" if replies else None

    async def _answer_request(
        self, request: _Request | None, caller: Caller, batch_is_full: bool = False
    ) -> bytes | None:
        if request is None:
            return _invalid("a request must be an object")
        if isinstance(request.id, bool | list | dict):
            return _invalid("id must be a string, a number or null")
        if request.jsonrpc != "2.0" or not isinstance(request.method, str):
            return _invalid('a request needs "jsonrpc": "2.0" and a method as a string', request.id)
        if memoryview(request.params)[0] not in b"{[":
            return _invalid("params must be an object", request.id)
        if batch_is_full and request.id is not UNSET:
            detail = "a batch's reply is limited to 8 MiB, so this call was not run; send it again"
            return refusal(limits.exceeded(detail), request.id)
        # The library runs the method in a task of its own, where a cancellation from here would
        # pass through the method's shields. So nothing cancels this call: see `Caller.waiting`.
        response: Any = await async_dispatch_to_serializable(
            request,
            self._methods,
            context=caller,
            deserializer=_as_dict,
            validator=lambda checked_above: checked_above,
        )
        if response is None:
            return None
        if "error" in response and response["error"]["code"] == Code.METHOD_NOT_FOUND:
            detail = f"minerd {__version__} has no such method; `rpc.discover` lists them"
            response["error"]["data"] = {"kind": "method_not_found", "detail": detail}
        return _encode(response)


def _rpc_method(method: Method, app: Services) -> Callable[[Caller, Raw], Awaitable[Result]]:
    """A handler, as a method for jsonrpcserver."""
    services = {name: app.service(kind) for name, kind in method.services.items()}

    async def call(caller: Caller, raw_params: Raw) -> Result:
        started, outcome = time.perf_counter(), "ok"
        try:
            params = method.decode_params(raw_params)
            arguments = services | {"caller": caller} if method.wants_caller else services
            result = await method.handler(params=params, **arguments)
            if getattr(params, "dry_run", False):
                result = {**msgspec.json.decode(_encode(result)), "outcome": "dry_run"}
            return Success(Raw(_encode(result)))
        except MinerdError as error:
            outcome = error.kind
            code = Code.INVALID_PARAMS if outcome == "invalid_params" else Code.MINERD_ERROR
            return Error(code, str(error), {"kind": outcome, **error.data})
        except Exception:  # Left to the library, its text would reach the client in `error.data`.
            outcome = "internal_error"
            log.exception("%s failed", method.name)
            message = "internal_error: the call failed inside the daemon; its log has the details"
            return Error(Code.INTERNAL_ERROR, message, {"kind": outcome})
        finally:
            app.call_metrics.note_call(method.name, outcome, time.perf_counter() - started)

    # jsonrpcserver asks for the signature at every call, and `inspect` uses one that is stored.
    call.__signature__ = inspect.signature(call)  # type: ignore[attr-defined]
    return call


def _as_dict(request: Any) -> dict[str, Any]:
    """The request as jsonrpcserver takes it. The method gets its parameters as one argument."""
    fields = {"jsonrpc": "2.0", "method": request.method, "params": [request.params]}
    return fields if request.id is UNSET else fields | {"id": request.id}


def _nests_too_deep(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= limits.NESTING:
        return False
    brackets = _JSON_STRING.sub(b"", line).translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > limits.NESTING for depth in depths)


def _parse_line(line: bytes) -> list[Raw] | _Request | None:
    """A batch, a request, or None for any other valid JSON."""
    line.decode()  # msgspec does not check the encoding of the parts that it leaves as text.
    try:
        return _decode_line(line)
    except msgspec.ValidationError:
        msgspec.json.decode(line)
        return None


def _parse_member(member: Raw) -> _Request | None:
    try:
        return msgspec.json.decode(member, type=_Request)
    except msgspec.DecodeError:
        return None


def refusal(error: MinerdError, call_id: object = UNSET) -> bytes:
    """The reply to a request, or a connection, that is not served at all."""
    code = Code.INVALID_REQUEST if error.kind == "limit_exceeded" else Code.MINERD_ERROR
    return _error_reply(code, str(error), {"kind": error.kind, "detail": error.detail}, call_id)


def _invalid(detail: str, call_id: object = UNSET) -> bytes:
    data = {"kind": "invalid_request", "detail": detail}
    return _error_reply(Code.INVALID_REQUEST, "Invalid Request", data, call_id)


def _error_reply(code: Code, message: str, data: object, call_id: object = UNSET) -> bytes:
    error = {"code": code, "message": message, "data": data}
    return _encode({"jsonrpc": "2.0", "error": error, "id": None if call_id is UNSET else call_id})
