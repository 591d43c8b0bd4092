"""The prompt of an attempt: the instructions, the state of the workspace, and the brief."""

import re
from textwrap import indent

_AT_WORD = re.compile(r"(?<!\\)@(?=\S)")
_WORK = """\
You are working unattended on the GitHub issue that the brief below describes. The current folder
is a git checkout of its repository.

1. Do the work that the brief asks for. If it says why you are back, deal with that first.
2. Run the project's tests, and mend what you have broken.
"""
_LAST_MESSAGE = (
    "A person will read your last message, so end with what you did, or with your question."
)
INSTRUCTIONS = f"""{_WORK}\
3. Commit your work on the current branch, and push it with `git push`.
4. If the brief names an open pull request, you have now pushed to it; do not open another.
   Otherwise open one with `gh pr create`, and put `Closes #N` in its description, where N is the
   issue's number. Do not merge it.

If you need a decision that only a person can make, do not guess. Ask with
`minerctl queue park "$MINERD_REPO" "$MINERD_IDENTIFIER" --note 'your question'`, and stop. You
will be started again with the answer.

{_LAST_MESSAGE}
"""
PUBLISHING_INSTRUCTIONS = f"""{_WORK}\
3. Commit all your work on the current branch, and leave no stray files. The subject of your first
   commit becomes the title of the pull request.
4. Do not push, and do not use `gh`. When you have finished, your commits are pushed for you, and
   your last message is posted as the description of the pull request, or as a comment on it.

If you need a decision that only a person can make, do not guess. Run exactly
`touch "$MINERD_ASK_FILE"`, and stop. You will be started again with the answer.

{_LAST_MESSAGE}
"""


def unpublished(why: str, output: str = "") -> str:
    """Tell an agent what kept its last attempt's work back. Indented, any output stays text."""
    shown = f" Its output ended:\n\n{indent(output.strip(), '    ')}" if output.strip() else ""
    return f"Your last attempt's work was not published, because {' '.join(why.split())}.{shown}"


def compose(
    instructions: str, workspace_notes: list[str], brief: str, escapes_at_words: bool
) -> str:
    """Only the instructions are the user's own, so an `@word` in the rest must not read a file."""
    notes = ["# Your workspace", *workspace_notes] if workspace_notes else []
    parts = [instructions.strip(), "\n\n".join([*notes, brief.strip()])]
    if escapes_at_words and _AT_WORD.search(parts[1]):
        parts[1:] = ["Read each \\@ below as a plain at sign.", _AT_WORD.sub(r"\\@", parts[1])]
    return "\n\n".join(parts) + "\n"
