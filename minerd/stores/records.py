"""The base of every record that travels over the socket."""

import msgspec


class Record(msgspec.Struct, rename="camel", gc=False):
    """Fields are snake_case here and camelCase on the wire."""
