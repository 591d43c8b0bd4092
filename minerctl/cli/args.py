"""From the command line to a command and its RPC parameters.

Written by hand because importing argparse would add a quarter to every call's time.
"""

from __future__ import annotations

from minerctl import paths, refs
from minerctl.cli.commands import ALIASES, COMMANDS, FLAGS, GLOBAL_FLAGS, Command, parse_object
from minerctl.errors import MinerdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.wire import Json


class Arguments:
    def __init__(self, argv: list[str]) -> None:
        self.words: list[str] = []
        self.flags: dict[str, str] = {}
        self.after_dashes: list[str] = []
        self.problem: str | None = None
        """Kept, not raised, so that a later `--json` still shapes the error."""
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
                    self._note(f"unknown flag {refs.quoted(written)}{_suggestion(written)}")
                elif given is None or (not equals and given[2:] in FLAGS and given[:2] == "--"):
                    self._note(f"--{name} needs a value, as in --{name} {flag.metavar}")
                    self.flags.update({"json": ""} if given == "--json" else {})
                elif equals and not flag.metavar:
                    self._note(f"--{name} takes no value")
                else:
                    self.flags[name] = given
            else:
                self.words.append(word)
        self.command = self._take_command()

    def _note(self, problem: str) -> None:
        self.problem = self.problem or problem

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
        if self.problem:
            raise self.usage_error(self.problem)
        if self.command is None:
            typed = " ".join(self.words[:2])
            problem = f"unknown command {refs.quoted(typed)}{_suggestion(typed)}"
            raise self.usage_error(problem if typed else "a command is missing")
        for name in self.flags:
            if name not in self.command.flags and name not in GLOBAL_FLAGS:
                raise self.usage_error(f"`{self.command.name}` does not take --{name}")
        return self.command

    def value(self, name: str) -> object:
        flag = FLAGS[name]
        try:
            return flag.parse(self.flags[name]) if flag.metavar else True
        except ValueError as error:
            raise self.usage_error(f"--{name}: {error}") from None

    def params(self, command: Command) -> Json:
        params: Json = {FLAGS[n].param: self.value(n) for n in self.flags if n in command.flags}
        if "status" in params:
            params["status"] = params["status"].lower()
        unowned = "owner" in command.flags and not params.get("owner", "").strip()
        if unowned and not command.listing and (found := paths.variable("MINERD_OWNER")):
            params["owner"] = found[1]
        words = self.words + ([] if command.name == "run" else self.after_dashes)
        try:
            params.update(_operands(command, words, params))
            if words:
                raise ValueError(f"unexpected argument {refs.quoted(words[0])}")
        except ValueError as error:
            raise self.usage_error(str(error)) from None
        return params


def _suggestion(typed: str) -> str:
    from difflib import get_close_matches

    known = [f"--{name}" for name in FLAGS] if typed.startswith("-") else [*COMMANDS, *ALIASES]
    close = get_close_matches(typed, known, 1) or get_close_matches(typed.split(" ")[0], known, 1)
    return f" (did you mean `{close[0]}`?)" if close else ""


def _next_word(words: list[str], what: str) -> str:
    if not words or not words[0].strip():
        raise ValueError(f"{what} is missing")
    return words.pop(0)


def take_item(words: list[str]) -> Json:
    """Remove `REPO ID`, or a REF, which means `issue:N`, from the front of `words`."""
    if len(words) < 2 or refs.is_whole_ref(words[0]) or refs.looks_like_number(words[1]):
        repo, number = refs.take_ref(words)
        return {"repoFullName": repo, "identifier": f"issue:{number}"}
    return {"repoFullName": refs.parse_repo(words.pop(0)), "identifier": words.pop(0)}


def _operands(command: Command, words: list[str], params: Json) -> Json:
    """Remove the command's operands from `words`."""
    name, operands = command.name, command.operands
    if name == "queue add" and ("from" in params or words == ["-"]):
        return {"from": params["from"] if "from" in params else words.pop()}
    if "REPO ID" in operands:
        return take_item(words)
    if operands == "REF...":
        pulls: list[Json] = []
        while words or not (pulls or "mine" in params or "all" in params):
            pulls.append(dict(zip(("repoFullName", "prNumber"), refs.take_ref(words), strict=True)))
        return {"prs": pulls}
    if operands.startswith("REF") and "next" not in params:
        repo, number = refs.take_ref(words)
        return {"repoFullName": repo, "prNumber" if name == "poll" else "issueNumber": number}
    if operands.startswith("REPO"):
        found = {"repoFullName": refs.parse_repo(_next_word(words, "a repository"))}
        if name == "state set":
            found["state"] = _next_word(words, "the state").lower()
        return found
    if name == "ledger append":
        return {"type": _next_word(words, "the event's type")}
    if name == "backup":
        return {"dir": paths.absolute(_next_word(words, "the folder"))}
    if name == "call":
        method = _next_word(words, "the method")
        return {"method": method, "params": parse_object(words.pop(0)) if words else {}}
    if name == "completion":
        return {"shell": _next_word(words, "bash or zsh")}
    if name == "purge" and "repoFullName" not in params:
        raise ValueError("--repo is missing")
    return {"scope": name.split()[0]} if name.endswith(" metrics") else {}
