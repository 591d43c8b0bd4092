"""The table of methods.

A handler is described by its annotations. `params` and the return type give the call's types, a
`caller` parameter receives the `Caller`, and any other parameter names a service by its class.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import msgspec

from minerctl import MinerdError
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

    def decode_params(self, text: msgspec.Raw) -> Params:
        if memoryview(text)[0] == ord("["):
            if bytes(text)[1:-1].strip():
                raise MinerdError("invalid_params", "params: give them by name, in an object")
            text = msgspec.Raw(b"{}")
        try:
            return msgspec.json.decode(text, type=self.params)
        except msgspec.DecodeError as error:
            raise MinerdError("invalid_params", self._explain(str(error))) from None

    def _explain(self, message: str) -> str:
        """Reword msgspec's message, so that it starts with the parameter and ends with a remedy."""
        remedy = f"`rpc.discover` lists what {self.name} takes"
        problem, has_path, path = message.rpartition(" - at `$.")
        if not has_path:
            is_our_own_check = ": " in message[:400]
            return message[:400] if is_our_own_check else f"{message[:400]}; {remedy}"
        parameter = path[:100].rstrip("`")
        if problem.startswith("Invalid enum value"):
            remedy = f"use one of {', '.join(self._choices(parameter))}"
        return f"{parameter}: {problem[:400]}; {remedy}"

    def _choices(self, parameter: str) -> list[str]:
        """The values of a parameter whose type is a `Literal`, or a `Literal` or None."""
        types = {field.encode_name: field.type for field in msgspec.structs.fields(self.params)}
        options = (types.get(parameter), *get_args(types.get(parameter)))
        return [value for option in options for value in get_args(option) if isinstance(value, str)]


METHODS: dict[str, Method] = {}


def method(name: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        hints = get_type_hints(handler)
        params, result = hints.pop("params"), hints.pop("return")
        wants_caller = hints.pop("caller", None) is not None
        METHODS[name] = Method(name, handler, params, result, hints, wants_caller)
        return handler

    return register
