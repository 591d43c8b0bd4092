"""Decoding a reply into a struct, so that one bad field does not lose the others."""

import json
from contextlib import suppress
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from minerd.github.errors import Unreachable

T = TypeVar("T")


def decode(body: bytes | msgspec.Raw, shape: type[T]) -> T:
    """Decode `body`. A bad field takes its default, and a bad list item is left out."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(body, type=shape)
    try:
        salvaged: T = _salvage(
            json.loads(bytes(body).decode(errors="replace"), strict=False), shape
        )
    except (ValueError, RecursionError):  # msgspec's errors are ValueErrors too.
        raise Unreachable(
            "the reply is not what GitHub's API sends; check MINERD_GITHUB_API_URL and any proxy"
        ) from None
    return salvaged


def decode_stored(text: str | None, shape: type[T]) -> T | None:
    """Decode JSON that we cached earlier. A missing or unreadable value is a cache miss."""
    try:
        return msgspec.json.decode(text or "", type=shape)
    except msgspec.DecodeError:
        return None


def _salvage(value: Any, shape: Any) -> Any:
    origin, inner = get_origin(shape), get_args(shape)
    if isinstance(value, str):
        value = value.encode(errors="replace").decode()  # This replaces lone surrogates.
    elif origin is UnionType and isinstance(value, list | dict):
        with suppress(ValueError):
            return _salvage(value, inner[0])
        return msgspec.convert(None, shape)
    elif origin is list and isinstance(value, list):
        items = []
        for item in value:
            with suppress(ValueError):
                items.append(_salvage(item, inner[0]))
        return items
    elif origin is dict and isinstance(value, dict):
        return {key: _salvage(item, inner[1]) for key, item in value.items()}
    elif isinstance(value, dict) and isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        fields = {}
        for field in msgspec.structs.fields(shape):
            try:
                fields[field.name] = _salvage(value[field.encode_name], field.type)
            except (KeyError, ValueError):
                if field.required:
                    raise ValueError(field.name) from None
        return shape(**fields)
    return msgspec.convert(value, shape)
