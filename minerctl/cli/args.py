"""Parsing the command line into a command and its RPC parameters.

The parser is our own because importing argparse would add a quarter to every call's time.
"""

from collections.abc import Iterable

from minerctl import paths, refs
from minerctl.cli.commands import ALIASES, COMMANDS, Command, commands_under
from minerctl.cli.flags import DESTRUCTIVE_FLAGS, FLAGS, GLOBAL_FLAGS
from minerctl.errors import MinerdError
from minerctl.wire import Json

_DAEMON_COMMANDS = ("work", "mcp", "check", "restore", "install-service")
_NEVER_SUGGESTED = {
    *DESTRUCTIVE_FLAGS,
    *(name for name, command in COMMANDS.items() if command.destructive),
}
_MIN_SIMILARITY = 0.76


class Arguments:
    def __init__(self, argv: list[str]) -> None:
        self.words: list[str] = []
        self.flags: dict[str, str] = {}
        """The last value that was given for each flag."""
        self.after_dashes: list[str] = []
        self._given: list[tuple[str, str]] = []
        # Problems are raised later, so that a `--json` further on still shapes the error.
        self._unknown_flags: list[str] = []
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
                    self._unknown_flags.append(written)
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
        if self._problems and not self._unknown_flags:
            raise self.usage_error(self._problems[0])
        if self._unknown_flags or self.command is None:
            raise self.usage_error(_describe_unknown(self._unknown_flags, self.command, self.words))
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
        own_flags = [name for name in self.flags if name in command.flags]
        params: Json = {FLAGS[name].param: self.value(name) for name in own_flags}
        for name in command.repeatable:
            values = [self.value(name, text) for given, text in self._given if given == name]
            if len(values) > 1:
                params[FLAGS[name].param] = values
        unowned = "owner" in command.flags and not params.get("owner", "").strip()
        if unowned and not command.list_key and (owner := paths.setting("MINERD_OWNER")):
            params["owner"] = owner
        words = self.words + ([] if command.runs_a_command else self.after_dashes)
        try:
            params.update(command.operands(words, params))
            if words:
                raise ValueError(f"unexpected argument {refs.quoted(words[0])}")
        except ValueError as error:
            guess = _guess_subcommand(command.name, self.words)
            raise self.usage_error(f"{error}{guess}") from None
        return params


def _guess(typed: str, known: Iterable[str], lead: str = "") -> str:
    """Suggest the closest known word. If that one is destructive, suggest nothing."""
    from difflib import get_close_matches

    close = get_close_matches(typed.lower(), list(known), 1, _MIN_SIMILARITY)
    if not close or f"{lead}{close[0]}".removeprefix("--") in _NEVER_SUGGESTED:
        return ""
    return f" (did you mean `{lead}{close[0]}`?)"


def _second_words(first: str) -> list[str]:
    return [command.name.split()[-1] for command in commands_under(first) if command.name != first]


def _guess_subcommand(first: str, words: list[str]) -> str:
    """Suggest a subcommand. `claim relase …` comes here too, as a `claim` with a bad REF."""
    return _guess(words[0], _second_words(first), f"{first} ") if words else ""


def _describe_unknown(flags: list[str], command: Command | None, words: list[str]) -> str:
    """Describe the first of the unknown `flags`, or, if there is none, the unknown command."""
    first, typed = "".join(words[:1]).lower(), " ".join(words[:2])
    if command is None and first in _DAEMON_COMMANDS:
        return f"unknown command {refs.quoted(first)} (did you mean `minerd {first}`?)"
    if flags:
        taken = (*GLOBAL_FLAGS, *(command.flags if command else ()))
        return f"unknown flag {refs.quoted(flags[0])}{_guess(flags[0].lstrip('-'), taken, '--')}"
    if not words:
        return "a command is missing"
    if choices := ", ".join(_second_words(first)):
        guess = _guess_subcommand(first, words[1:])
        return (
            f"unknown command {refs.quoted(typed)}{guess}; after `{first}` comes one of {choices}"
        )
    known = [*COMMANDS, *ALIASES]
    # The second word may be an operand, so the first is also tried alone. It may also be a
    # subcommand of `queue`, as `requeue` is.
    guess = _guess(typed, known) or _guess(first, known)
    if not guess and first in _second_words("queue"):
        guess = _guess_subcommand("queue", words)
    return f"unknown command {refs.quoted(typed)}{guess}"
