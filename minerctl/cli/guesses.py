"""What to say of a word that is no command or flag. A guess is never a destructive one."""

from collections.abc import Iterable
from difflib import get_close_matches

from minerctl.cli.commands import ALIASES, COMMANDS, Command, family
from minerctl.cli.flags import DESTRUCTIVE_FLAGS, GLOBAL_FLAGS
from minerctl.refs import quoted

_OF_THE_DAEMON = ("work", "mcp", "check", "restore", "install-service")
_BARRED = {*DESTRUCTIVE_FLAGS, *(name for name, each in COMMANDS.items() if each.destructive)}
_LIKENESS = 0.76


def _guess(typed: str, known: Iterable[str], lead: str = "") -> str:
    """If the nearest is barred there is no guess, since the next nearest would be a poor one."""
    close = get_close_matches(typed.lower(), list(known), 1, _LIKENESS)
    if not close or f"{lead}{close[0]}".removeprefix("--") in _BARRED:
        return ""
    return f" (did you mean `{lead}{close[0]}`?)"


def _second_words(first: str) -> list[str]:
    return [each.name.split()[-1] for each in family(first) if each.name != first]


def subcommand(first: str, words: list[str]) -> str:
    """Also for `claim relase …`, which reads as `claim` with a bad REF."""
    return _guess(words[0], _second_words(first), f"{first} ") if words else ""


def unknown(flags: list[str], command: Command | None, words: list[str]) -> str:
    """`flags` are those that no command has. With none, the fault is in `words`."""
    first, typed = "".join(words[:1]).lower(), " ".join(words[:2])
    if command is None and first in _OF_THE_DAEMON:
        return f"unknown command {quoted(first)} (did you mean `minerd {first}`?)"
    if flags:
        taken = (*GLOBAL_FLAGS, *(command.flags if command else ()))
        return f"unknown flag {quoted(flags[0])}{_guess(flags[0].lstrip('-'), taken, '--')}"
    if not words:
        return "a command is missing"
    if choices := ", ".join(_second_words(first)):
        guess = subcommand(first, words[1:])
        return f"unknown command {quoted(typed)}{guess}; after `{first}` comes one of {choices}"
    known = [*COMMANDS, *ALIASES]
    # The second word may be an operand; or the first may lack its noun, as `requeue` does.
    guess = _guess(typed, known) or _guess(first, known)
    if not guess and first in _second_words("queue"):
        guess = subcommand("queue", words)
    return f"unknown command {quoted(typed)}{guess}"
