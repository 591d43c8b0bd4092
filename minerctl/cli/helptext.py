"""`--help`, for one command, a group of commands, or all of them."""

from collections.abc import Iterable, Mapping, Sequence

from minerctl.cli.args import Arguments
from minerctl.cli.commands import GROUPS, Command, commands_under
from minerctl.cli.flags import FLAGS, GLOBAL_FLAGS

_TERMS = {
    "ITEM": "ITEM is a REF, or REPO ID, where ID is issue:N, pr:N or free text.",
    "REF": "REF is owner/repo#N, owner/repo N, or the URL of an issue or a pull request.",
    "REPO": "REPO is owner/repo, or its clone URL.",
    "DURATION": "DURATION is like 90s, 15m, 2h, 14d or 1h30m.",
}


def _columns(title: str, rows: Iterable[tuple[str, str]], width: int = 0) -> str:
    listed = list(rows)
    width = max(width, *(len(left) for left, _ in listed))
    return "\n".join([f"{title}:", *(f"  {left:<{width}}  {right}" for left, right in listed)])


def _flags(title: str, names: Iterable[str]) -> str:
    return _columns(
        title, ((f"--{name} {FLAGS[name].metavar}".strip(), FLAGS[name].help) for name in names)
    )


def _commands(groups: Mapping[str, Sequence[Command]]) -> list[str]:
    width = max((len(command.name) for listed in groups.values() for command in listed), default=0)
    return [
        _columns(title, ((command.name, command.summary) for command in listed), width)
        for title, listed in groups.items()
        if listed
    ]


def _about(command: Command) -> list[str]:
    parts = [f"Usage: minerctl [FLAGS] {command.name} {command.usage}".rstrip()]
    parts.append(f"{command.summary}.")
    if command.flags:
        parts.append(_flags("Flags", command.flags))
    if command.statuses:
        parts.append(f"STATUS is one of {', '.join(command.statuses)}.")
    return parts + _commands({"Commands": commands_under(command.name)[1:]})


def help_text(arguments: Arguments) -> str:
    if command := arguments.command:
        parts = _about(command)
    else:
        groups = {"Commands": commands_under(arguments.words[0])} if arguments.words else GROUPS
        first = next(iter(groups.values()))
        command = first[0] if first else arguments.checked_command()
        parts = ["Usage: minerctl COMMAND [FLAGS]", "Exit code 0 if it completed, and 2 if not."]
        parts += _commands(groups)
        if not arguments.words:
            parts.append("The daemon, `minerd work` and `minerd mcp` are in `minerd --help`.")
    parts.append(_flags("Global flags", GLOBAL_FLAGS))
    terms = ""
    for term, text in _TERMS.items():
        if term in " ".join([*parts, terms]):
            terms += f"{text}\n"
    return "\n\n".join([*parts, terms.rstrip(), f"Example:\n  {command.example}"])
