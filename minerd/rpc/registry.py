"""The table of methods. A handler's annotations are its parameter and result types."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar, get_type_hints

from minerd.core import Core
from minerd.line import Caller
from minerd.rpc.params import Params

Handler = Callable[[Core, Caller, Any], Awaitable[Any]]
H = TypeVar("H", bound=Handler)


class Method(NamedTuple):
    name: str
    handler: Handler
    params: type[Params]
    result: Any
    summary: str


METHODS: dict[str, Method] = {}


def method(name: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        hints = get_type_hints(handler)
        METHODS[name] = Method(
            name, handler, hints["params"], hints["return"], handler.__doc__ or ""
        )
        return handler

    return register
