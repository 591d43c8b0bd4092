"""The argument parser of every `minerd` command."""

import argparse
from typing import NoReturn

from minerctl import MinerdError


class Parser(argparse.ArgumentParser):
    """A wrong argument is an error like any other, so that `--json` applies to it."""

    def error(self, message: str) -> NoReturn:
        raise MinerdError("usage", f"{message}; see `{self.prog} --help`")
