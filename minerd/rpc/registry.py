"""The table of methods.

A handler's annotations say all that there is to know of it: `params` and the return type describe
the call, `caller` asks for the other end, and any other parameter names a service by its class.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar, get_type_hints

from minerd.rpc.params import Params

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)


class Method(NamedTuple):
    name: str
    handler: Handler
    params: type[Params]
    result: Any
    services: dict[str, type]
    wants_caller: bool

    @property
    def summary(self) -> str:
        return self.handler.__doc__ or ""

    @property
    def writes(self) -> bool:
        """Every method that writes offers a dry run, and no other does."""
        return "dry_run" in self.params.__struct_fields__


METHODS: dict[str, Method] = {}


def method(name: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        hints = get_type_hints(handler)
        params, result = hints.pop("params"), hints.pop("return")
        wants_caller = hints.pop("caller", None) is not None
        METHODS[name] = Method(name, handler, params, result, hints, wants_caller)
        return handler

    return register
