"""The wording of what holds an issue, which the daemon's errors and the views share."""

_REASONS = {
    "unlabelled": "its label is missing",
    "assigned": "it is assigned to somebody else",
    "blocked": "an open issue blocks it",
    "edited": "its text, which an outsider has changed, is not approved",
    "has_pr": "somebody else has a pull request open for it",
}


def why_held(held_because: str) -> str:
    return f"not served while {_REASONS.get(held_because, held_because)}"
