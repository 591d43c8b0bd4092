"""Lists are read by `minerctl.cli.lists`."""

from minerctl.cli.lists import add_from

__all__ = ["add_from"]
