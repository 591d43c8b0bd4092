"""What comes after a command's name.

Each reader removes its operands from `words`, and gives the parameters that they stand for. It is
shown the parameters that flags have set, and raises `ValueError` with a message fit to show.
"""

from __future__ import annotations

from minerctl import paths, refs
from minerctl.cli.flags import parse_object

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from minerctl.wire import Json

    Reader = Callable[[list[str], Json], Json]


def _next_word(words: list[str], what: str) -> str:
    if not words or not words[0].strip():
        raise ValueError(f"{what} is missing")
    return words.pop(0)


def fixed(**params: str) -> Reader:
    """No operands; the command stands for these parameters."""
    return lambda words, given: dict(params)


def word(param: str, what: str, parse: Callable[[str], str] = str) -> Reader:
    return lambda words, given: {param: parse(_next_word(words, what))}


repo = word("repoFullName", "a repository", refs.parse_repo)
folder = word("dir", "the folder", paths.absolute)


def repo_and_state(words: list[str], given: Json) -> Json:
    return {**repo(words, given), "state": _next_word(words, "the state").lower()}


def repo_by_flag(words: list[str], given: Json) -> Json:
    if "repoFullName" not in given:
        raise ValueError("--repo is missing")
    return {}


def issue(words: list[str], given: Json) -> Json:
    return dict(zip(("repoFullName", "issueNumber"), refs.take_ref(words), strict=True))


def issue_or_next(words: list[str], given: Json) -> Json:
    return {} if "next" in given else issue(words, given)


def pull(words: list[str], given: Json) -> Json:
    return dict(zip(("repoFullName", "prNumber"), refs.take_ref(words), strict=True))


def pulls(words: list[str], given: Json) -> Json:
    found: list[Json] = []
    while words or not (found or "mine" in given or "all" in given):
        found.append(pull(words, given))
    return {"prs": found}


def item(words: list[str], given: Json) -> Json:
    """`REPO ID`, or a REF, which means `issue:N`."""
    if len(words) < 2 or refs.is_whole_ref(words[0]) or refs.looks_like_number(words[1]):
        name, number = refs.take_ref(words)
        return {"repoFullName": name, "identifier": f"issue:{number}"}
    return {"repoFullName": refs.parse_repo(words.pop(0)), "identifier": words.pop(0)}


def item_or_list(words: list[str], given: Json) -> Json:
    if "from" in given or words == ["-"]:
        return {"from": given["from"] if "from" in given else words.pop()}
    if "repoFullName" in given and len(words) == 1 and "/" not in words[0]:
        words.insert(0, given["repoFullName"])
    return item(words, given)


def method_and_params(words: list[str], given: Json) -> Json:
    method = _next_word(words, "the method")
    return {"method": method, "params": parse_object(words.pop(0)) if words else {}}


def item_or_own(words: list[str], given: Json) -> Json:
    """Under `minerctl run` or `minerd work`, the item that the command was given."""
    own = paths.variable("MINERD_REPO"), paths.variable("MINERD_IDENTIFIER")
    if words or not (own[0] and own[1]):
        return item(words, given)
    return {"repoFullName": refs.parse_repo(own[0][1]), "identifier": own[1][1]}


def item_or_parked(words: list[str], given: Json) -> Json:
    if "parked" in given:
        return {}
    if "repoFullName" in given:
        raise ValueError("--repo goes with --parked")
    return item(words, given)


def repo_or_nothing(words: list[str], given: Json) -> Json:
    """Nothing asks for a list, which no flag goes with."""
    return repo(words, given) if words or given else {}
