"""`json.dumps` and `json.loads`, without the cost of importing `json`.

That package compiles regular expressions as it loads, which takes a tenth of a call's time or
more. These go straight to its C half, and leave whatever is out of the ordinary to the package.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Decoding:
    """The attributes of `json.JSONDecoder` that the scanner reads."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def loads(data: bytes) -> Any:
    try:
        text = data.decode().rstrip("\n")
        value, end = __import__("_json").make_scanner(_Decoding)(text, 0)
        if end == len(text):
            return value
    except Exception:
        pass
    import json

    return json.loads(data)


def dumps(value: object, *, ensure_ascii: bool = True, allow_nan: bool = True) -> str:
    try:
        c = __import__("_json")
        quote = c.encode_basestring_ascii if ensure_ascii else c.encode_basestring
        encode = c.make_encoder({}, None, quote, None, ": ", ", ", False, False, allow_nan)
        return "".join(encode(value, 0))
    except Exception:
        import json

        return json.dumps(value, ensure_ascii=ensure_ascii, allow_nan=allow_nan)
