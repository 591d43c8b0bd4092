"""What must hold for any list of issues. Hypothesis and atheris both drive this."""

import math
import re

from minerctl import MinerdError, refs
from minerctl.cli.lists import parse, text

REPO = "given/repo"


def read(data, repo=None):
    """Each item as a REF, with its priority if it has one; and the warnings."""
    parsed = parse(data.encode() if isinstance(data, str) else data, "list", repo)
    found = [
        f"{item['repoFullName']}#{item['identifier'].removeprefix('issue:')}"
        + (f" {item['priority']:g}" if "priority" in item else "")
        for item in parsed.items
    ]
    return found, parsed.warnings


def check_list(data):
    """Any input is refused with one of its line numbers, or gives issues whose digits it has."""
    for repo in (None, REPO):
        try:
            parsed = parse(data, "list", repo)
        except MinerdError as error:
            named = re.fullmatch(r"(?s)list, line (\d+): .*Nothing was added", error.detail)
            assert named, error
            assert 1 <= int(named[1]) <= 1 + data.count(b"\n") + data.count(b"\r")
            continue
        whole = "".join(text.lines(data))
        digits = re.sub(r"\D", "", whole)
        is_escaped = "\\u" in whole or re.search(r"\d[eE]", whole)
        for item in parsed.items:
            number = refs.number_in(item["identifier"], "issue:")
            assert number is not None
            assert str(number) in digits or is_escaped
            assert refs.parse_repo(item["repoFullName"]) == item["repoFullName"]
            assert 0 <= item.get("priority", 0) < math.inf
        assert all(warning.startswith("line ") for warning in parsed.warnings)
        # What was read can be written as a plain list, which reads the same.
        found, _ = read(data, repo)
        again, _ = read("\n".join(ref.split()[0] for ref in found))
        assert again == [ref.split()[0] for ref in found]
