"""Completion scripts for bash and zsh."""

from minerctl.cli.commands import ALIASES, COMMANDS
from minerctl.cli.flags import FLAGS, GLOBAL_FLAGS
from minerctl.errors import MinerdError

# Valid in both shells. Given the words before the cursor, it prints those that may come next,
# or nothing where a file's name is wanted.
_CANDIDATES = """_minerctl_candidates() {{
    local word typed="" value_of=""
    for word in "$@"; do
        if [ -n "$value_of" ]; then [ "$word" = "=" ] || value_of=""; continue; fi
        case "$word" in
            --) return ;;
            {valued}) value_of="$word" ;;
            -*) ;;
            *) typed="$typed$word " ;;
        esac
    done
    case "$typed$value_of" in
{statuses}
        *--*) ;;
{commands}
    esac
}}
"""
_BASH = """_minerctl() {
    local candidates
    candidates=$(_minerctl_candidates "${COMP_WORDS[@]:1:COMP_CWORD-1}")
    COMPREPLY=($(compgen -W "$candidates" -- "${COMP_WORDS[COMP_CWORD]}"))
}
complete -o default -F _minerctl minerctl"""
_ZSH = """_minerctl() {
    compadd -- $(_minerctl_candidates "${(@)words[2,CURRENT-1]}") || _files
}
compdef _minerctl minerctl"""


def _cases() -> list[str]:
    names = {name: name for name in COMMANDS} | ALIASES
    shared = [f"--{flag}" for flag in GLOBAL_FLAGS]
    prefixes = {*names, *(name.split()[0] for name in names), ""}
    cases = []
    for prefix in sorted(prefixes, key=lambda name: (-len(name), name)):
        lead = f"{prefix} ".lstrip()
        below = [name.removeprefix(lead).split()[0] for name in names if name.startswith(lead)]
        if prefix in names:
            command = COMMANDS[names[prefix]]
            below += [*command.choices, *(f"--{flag}" for flag in command.flags)]
        words = dict.fromkeys([*below, *shared])
        cases.append(f'        "{lead}"*) echo "{" ".join(words)}" ;;')
    return cases


def script(shell: str) -> str:
    if shell not in ("bash", "zsh"):
        raise MinerdError("usage", "completion is for bash or zsh; name one of them")
    candidates = _CANDIDATES.format(
        valued="|".join(f"--{name}" for name, flag in FLAGS.items() if flag.metavar),
        statuses="\n".join(
            f'''        "{command.name} --status") echo "{" ".join(command.statuses)}" ;;'''
            for command in COMMANDS.values()
            if command.statuses
        ),
        commands="\n".join(_cases()),
    )
    return candidates + (_BASH if shell == "bash" else _ZSH)
