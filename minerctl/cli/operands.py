"""Readers for the operands that follow a command's name.

A reader removes its operands from `words` and returns the parameters that they stand for.
`from_flags` holds the parameters that flags have set. A reader raises `ValueError` with a message
for the user.
"""

from collections.abc import Callable

from minerctl import paths, refs
from minerctl.cli.flags import parse_object
from minerctl.wire import Json

Reader = Callable[[list[str], Json], Json]


def _next_word(words: list[str], what: str) -> str:
    if not words or not words[0].strip():
        raise ValueError(f"{what} is missing")
    return words.pop(0)


def fixed(**params: str) -> Reader:
    """Return a reader that takes no operands and always gives these parameters."""
    return lambda words, from_flags: dict(params)


def word(param: str, what: str, parse: Callable[[str], str] = str) -> Reader:
    return lambda words, from_flags: {param: parse(_next_word(words, what))}


repo = word("repoFullName", "a repository", refs.parse_repo)
folder = word("dir", "the folder", paths.absolute)


def repo_and_state(words: list[str], from_flags: Json) -> Json:
    return {**repo(words, from_flags), "state": _next_word(words, "the state").lower()}


def repo_by_flag(words: list[str], from_flags: Json) -> Json:
    if "repoFullName" not in from_flags:
        raise ValueError("--repo is missing")
    return {}


def issue(words: list[str], from_flags: Json) -> Json:
    return dict(zip(("repoFullName", "issueNumber"), refs.take_ref(words), strict=True))


def issue_or_next(words: list[str], from_flags: Json) -> Json:
    return {} if "next" in from_flags else issue(words, from_flags)


def pull(words: list[str], from_flags: Json) -> Json:
    return dict(zip(("repoFullName", "prNumber"), refs.take_ref(words), strict=True))


def pulls(words: list[str], from_flags: Json) -> Json:
    found: list[Json] = []
    while words or not (found or "mine" in from_flags or "all" in from_flags):
        found.append(pull(words, from_flags))
    return {"prs": found}


def item(words: list[str], from_flags: Json) -> Json:
    """Read `REPO ID`, or a REF, which stands for the identifier `issue:N`."""
    if len(words) < 2 or refs.is_whole_ref(words[0]) or refs.looks_like_number(words[1]):
        name, number = refs.take_ref(words)
        return {"repoFullName": name, "identifier": f"issue:{number}"}
    return {"repoFullName": refs.parse_repo(words.pop(0)), "identifier": words.pop(0)}


def item_or_list(words: list[str], from_flags: Json) -> Json:
    if "from" in from_flags or words == ["-"]:
        return {"from": from_flags["from"] if "from" in from_flags else words.pop()}
    if "repoFullName" in from_flags and len(words) == 1 and "/" not in words[0]:
        words.insert(0, from_flags["repoFullName"])
    return item(words, from_flags)


def method_and_params(words: list[str], from_flags: Json) -> Json:
    method = _next_word(words, "the method")
    return {"method": method, "params": parse_object(words.pop(0)) if words else {}}


def item_or_own(words: list[str], from_flags: Json) -> Json:
    """Read an item. Under `minerctl run` or `minerd work`, it defaults to the command's own."""
    own_repo, identifier = paths.setting("MINERD_REPO"), paths.setting("MINERD_IDENTIFIER")
    if words or not (own_repo and identifier):
        return item(words, from_flags)
    return {"repoFullName": refs.parse_repo(own_repo), "identifier": identifier}


def items_to_requeue(words: list[str], from_flags: Json) -> Json:
    if "parked" in from_flags or "needs" in from_flags:
        return {}
    if "repoFullName" in from_flags:
        raise ValueError("--repo goes with --parked or --needs")
    items = [item(words, from_flags)]
    while words:
        items.append(item(words, from_flags))
    return items[0] if len(items) == 1 else {"items": items}


def repo_or_nothing(words: list[str], from_flags: Json) -> Json:
    """Read a repository. `track` with no operand and no flag lists the tracks instead."""
    return repo(words, from_flags) if words or from_flags else {}
