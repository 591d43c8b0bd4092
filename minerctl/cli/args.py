"""From the command line to a command and its RPC parameters.

Written by hand because importing argparse would add a quarter to every call's time.
"""

from __future__ import annotations

from minerctl import paths, refs
from minerctl.cli.commands import ALIASES, COMMANDS, Command
from minerctl.cli.flags import FLAGS, GLOBAL_FLAGS
from minerctl.errors import MinerdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.wire import Json


class Arguments:
    def __init__(self, argv: list[str]) -> None:
        self.words: list[str] = []
        self.flags: dict[str, str] = {}
        """The last value of each."""
        self.after_dashes: list[str] = []
        self._given: list[tuple[str, str]] = []
        # Faults are kept, not raised, so that a later `--json` still shapes the error.
        self._unknown: list[str] = []
        self._problems: list[str] = []
        rest = iter(argv)
        for word in rest:
            if word == "--":
                self.after_dashes = list(rest)
            elif word == "-h":
                self.flags["help"] = ""
            elif word.startswith("-") and word != "-" and not refs.looks_like_number(word):
                written, equals, value = word.partition("=")
                name = written.removeprefix("--")
                flag = FLAGS.get(name)
                given = value if equals or not (flag and flag.metavar) else next(rest, None)
                if flag is None:
                    self._unknown.append(written)
                elif given is None or (not equals and given[2:] in FLAGS and given[:2] == "--"):
                    self._problems.append(f"--{name} needs a value, as in --{name} {flag.metavar}")
                    self.flags.update({"json": ""} if given == "--json" else {})
                elif equals and not flag.metavar:
                    self._problems.append(f"--{name} takes no value")
                else:
                    self.flags[name] = given
                    self._given.append((name, given))
            else:
                self.words.append(word)
        self.command = self._take_command()

    def _take_command(self) -> Command | None:
        if self.words[:1] == ["help"]:
            self.flags["help"] = self.words.pop(0)
        for length in (2, 1):
            name = " ".join(self.words[:length]).lower()
            if command := COMMANDS.get(ALIASES.get(name, name)):
                del self.words[:length]
                return command
        return None

    def usage_error(self, problem: str) -> MinerdError:
        name = f"{self.command.name} " if self.command else ""
        return MinerdError("usage", f"{problem}; see `minerctl {name}--help`")

    def checked_command(self) -> Command:
        if self._problems and not self._unknown:
            raise self.usage_error(self._problems[0])
        if self._unknown or self.command is None:
            from minerctl.cli.guesses import unknown

            raise self.usage_error(unknown(self._unknown, self.command, self.words))
        for name in self.flags:
            if name not in self.command.flags and name not in GLOBAL_FLAGS:
                raise self.usage_error(f"`{self.command.name}` does not take --{name}")
        return self.command

    def value(self, name: str, text: str | None = None) -> object:
        flag = FLAGS[name]
        try:
            return flag.parse(self.flags[name] if text is None else text) if flag.metavar else True
        except ValueError as error:
            raise self.usage_error(f"--{name}: {error}") from None

    def params(self, command: Command) -> Json:
        params: Json = {FLAGS[n].param: self.value(n) for n in self.flags if n in command.flags}
        for name in command.repeatable:
            values = [self.value(name, text) for given, text in self._given if given == name]
            if len(values) > 1:
                params[FLAGS[name].param] = values
        unowned = "owner" in command.flags and not params.get("owner", "").strip()
        if unowned and not command.listing and (found := paths.variable("MINERD_OWNER")):
            params["owner"] = found[1]
        words = self.words + ([] if command.runs_a_command else self.after_dashes)
        try:
            params.update(command.operands(words, params))
            if words:
                raise ValueError(f"unexpected argument {refs.quoted(words[0])}")
        except ValueError as error:
            from minerctl.cli.guesses import subcommand

            raise self.usage_error(f"{error}{subcommand(command.name, self.words)}") from None
        return params
