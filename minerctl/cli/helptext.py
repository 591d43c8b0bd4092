"""`--help`, for one command, a group of commands, or all of them."""

from collections.abc import Iterable

from minerctl.cli.args import Arguments
from minerctl.cli.commands import ALIASES, COMMANDS, FLAGS, GLOBAL_FLAGS, Command

_TERMS = {
    "REF": "REF is owner/repo#N, owner/repo N, or the URL of an issue or a pull request.",
    "REPO": "REPO is owner/repo, or its clone URL.",
    "DURATION": "DURATION is like 90s, 15m, 2h, 14d or 1h30m.",
}


def _columns(title: str, rows: Iterable[tuple[str, str]]) -> str:
    listed = list(rows)
    width = max(len(left) for left, _ in listed)
    return "\n".join([f"{title}:", *(f"  {left:<{width}}  {right}" for left, right in listed)])


def _flags(title: str, names: Iterable[str]) -> str:
    return _columns(title, ((f"--{n} {FLAGS[n].metavar}".strip(), FLAGS[n].help) for n in names))


def _group(word: str) -> list[Command]:
    aliased = [name for alias, name in ALIASES.items() if alias.split()[0] == word]
    return [c for c in COMMANDS.values() if c.name.split()[0] == word or c.name in aliased]


def help_text(arguments: Arguments) -> str:
    command = arguments.command
    if command is None:
        listed = _group("".join(arguments.words[:1])) if arguments.words else [*COMMANDS.values()]
        if not listed:
            arguments.checked_command()
        parts = ["Usage: minerctl COMMAND [FLAGS]", "Exit code 0 if it completed, and 2 if not."]
        example = listed[0].example
    else:
        listed = _group(command.name)[1:]
        usage = " ".join(filter(None, ("Usage: minerctl [FLAGS]", command.name, command.operands)))
        parts = [usage, f"{command.summary}."]
        parts += [_flags("Flags", command.flags)] if command.flags else []
        example = command.example
    if listed:
        parts.append(_columns("Commands", ((each.name, each.summary) for each in listed)))
    parts.append(_flags("Global flags", GLOBAL_FLAGS))
    parts.append("\n".join(text for term, text in _TERMS.items() if term in " ".join(parts)))
    return "\n\n".join([*parts, f"Example:\n  {example}"])
