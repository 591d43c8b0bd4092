"""What to say of a word that is no command or flag. A guess is never a destructive one."""

from collections.abc import Iterable
from difflib import get_close_matches

from minerctl.cli.commands import ALIASES, COMMANDS, Command, family
from minerctl.cli.flags import DESTRUCTIVE_FLAGS, GLOBAL_FLAGS
from minerctl.refs import quoted

_OF_THE_DAEMON = ("work", "mcp", "check", "restore", "install-service")


def _guess(typed: str, known: Iterable[str], barred: Iterable[str]) -> str:
    """If the nearest is barred there is no guess, since the next nearest would be a poor one."""
    close = get_close_matches(typed, list(known), 1)
    return f" (did you mean `{close[0]}`?)" if close and close[0] not in barred else ""


def _guess_command(typed: str, known: Iterable[str]) -> str:
    return _guess(typed, known, [name for name, each in COMMANDS.items() if each.destructive])


def unknown_flag(typed: str, command: Command | None) -> str:
    known = [f"--{name}" for name in (*GLOBAL_FLAGS, *(command.flags if command else ()))]
    guess = _guess(typed, known, [f"--{name}" for name in DESTRUCTIVE_FLAGS])
    return f"unknown flag {quoted(typed)}{guess}"


def unknown_command(words: list[str]) -> str:
    if not words:
        return "a command is missing"
    first, typed = words[0].lower(), " ".join(words[:2])
    if first in _OF_THE_DAEMON:
        return f"unknown command {quoted(first)} (did you mean `minerd {first}`?)"
    if members := family(first):
        choices = ", ".join(each.name.split()[-1] for each in members)
        return (
            f"unknown command {quoted(typed)}{subcommand(members[0], words[1:], first)}; "
            f"after `{first}` comes one of {choices}"
        )
    known = [*COMMANDS, *ALIASES]
    guess = _guess_command(first, [name for name in known if " " not in name])
    if len(words) > 1 and words[1].replace("-", "").isalpha():
        guess = _guess_command(typed, known) or guess
    return f"unknown command {quoted(typed)}{guess}"


def subcommand(command: Command, words: list[str], lead: str = "") -> str:
    """For `claim relase …`, which reads as `claim` with a bad REF."""
    lead = lead or command.name
    members = {each.name.split()[-1]: each.name for each in family(lead) if " " in each.name}
    close = get_close_matches(words[0].lower(), list(members), 1) if words else []
    return _guess_command(members[close[0]], members.values()) if close else ""
