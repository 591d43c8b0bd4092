"""Every flag: the parameter that it sets, how its value is read, and its line of help."""

import json
from collections.abc import Callable

from minerctl import refs

ITEM_NEEDS = (
    *("parked", "no_pr", "follow_up_failed", "stalled"),
    *("pr_stuck", "pr_closed", "pr_can_merge", "issue_changed"),
)
"""The kinds of need that an item can have."""


class Flag:
    def __init__(
        self, param: str, help: str, metavar: str = "", parse: Callable[[str], object] = str
    ) -> None:
        self.param = param
        self.help = help
        self.metavar = metavar
        """The name of the value in the help. It is empty if the flag takes no value."""
        self.parse = parse


def parse_object(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"{refs.quoted(text)} is not a JSON object, such as '{{\"key\": 1}}'")
    return value


def _parse_need(text: str) -> str:
    if (kind := text.lower().replace("-", "_")) not in ITEM_NEEDS:
        raise ValueError(f"{refs.quoted(text)} is not one of {', '.join(ITEM_NEEDS)}")
    return kind


def _duration(param: str, help: str) -> Flag:
    return Flag(param, help, "DURATION", refs.parse_duration)


def _count(param: str, help: str, metavar: str = "N") -> Flag:
    return Flag(param, help, metavar, refs.parse_count)


GLOBAL_FLAGS = ("json", "socket", "state-dir", "timeout", "help", "version")
DESTRUCTIVE_FLAGS = ("force", "all")
"""These are never suggested as the correction of a typing mistake."""
FLAGS = {
    "json": Flag("json", "print one JSON object"),
    "socket": Flag("socket", "the daemon's socket [MINERD_SOCKET]", "PATH"),
    "state-dir": Flag("stateDir", "the folder that holds the socket [MINERD_STATE_DIR]", "DIR"),
    "timeout": _duration("timeout", "how long a call may take, on top of any wait (30s)"),
    "help": Flag("help", "show this help"),
    "version": Flag("version", "show minerctl's version"),
    "after": _count("after", "only events after this id; 0 is the start", "ID"),
    "ago": _duration("agoSeconds", "look back only this far"),
    "all": Flag("all", "every pull request"),
    "api-base-url": Flag("apiBaseUrl", "the GitHub host that it is on", "URL", refs.parse_api_url),
    "assignee": Flag("assignee", "queue the open issues assigned to this login", "LOGIN"),
    "attempt": Flag("attempt", "this attempt instead of the latest", "N", refs.parse_number),
    "branch": Flag("branch", "record this branch instead of GitHub's", "NAME"),
    "comments": Flag("comments", "send the agent back for any comment, not only for /agent"),
    "contributor": Flag("contributor", "it is somebody else's repository, so you cannot merge"),
    "delay": _duration("delaySeconds", "do not serve it again before this has passed"),
    "dry-run": Flag("dryRun", "say what would happen, and change nothing"),
    "follow": Flag("follow", "keep printing as more comes"),
    "follow-ups": _count("followUps", "how many times an agent is sent back to a PR (3)"),
    "for": _duration("forSeconds", "resume after this long"),
    "force": Flag("force", "do it whoever the holder is; in a requeue, override a hold"),
    "from": Flag("from", "read a list of issues; - is stdin", "FILE"),
    "from-now": Flag("fromNow", "only events that are still to come, a phrase a line"),
    "global-wip": _count("globalWip", "take nothing if this many are in progress"),
    "if-new": Flag("ifNew", "leave an item that exists, in any state, as it is"),
    "issue": Flag(
        "issueNumber", "link it to this issue, which its merge finishes", "N", refs.parse_number
    ),
    "label": Flag("labels", "queue open issues with this label; several must all match", "LABEL"),
    "max-age-ms": _count("maxAgeMs", "how old a claim must be (14 days)", "MS"),
    "max-bytes": _count("maxBytes", "cut it to this size (16384)"),
    "max-open": Flag(
        "maxOpen", "start no new issue while this many of our PRs are open", "N", refs.parse_number
    ),
    "max-time": _duration("maxTimeSeconds", "stop the command after this long, as a failure"),
    "mine": Flag("mine", "the token's own open pull requests"),
    "needs": Flag("needs", "every item with this kind of need", "KIND", _parse_need),
    "next": Flag("next", "take the next item of the queue"),
    "no-fault": Flag("noFault", "do not count it as a failure"),
    "note": Flag("note", "a note to keep with it", "TEXT"),
    "owner": Flag("owner", "who holds it [MINERD_OWNER, except in `claim list`]", "NAME"),
    "parked": Flag("parked", "every parked item"),
    "payload": Flag("payload", "a JSON object", "JSON", parse_object),
    "per-repo-wip": _count("perRepoWip", "pass over repositories with this many in progress"),
    "pid": Flag("pid", "hold it for as long as this process lives", "PID", refs.parse_number),
    "priority": Flag("priority", "higher goes first (0)", "N", refs.parse_priority),
    "repo": Flag("repoFullName", "this repository", "REPO", refs.parse_repo),
    "since": _count("since", "only events with a higher seq", "SEQ"),
    "status": Flag("status", "only those with this status", "STATUS", str.lower),
    "strict": Flag("strict", "fail if the issue's own text cannot be fetched"),
    "token": _count("token", "the lease's token, which proves who holds it"),
    "trust": Flag("trust", "a bot whose reviews send the agent back", "LOGIN"),
    "ttl": _duration("ttlSeconds", "how long the lease lasts unless it is renewed"),
    "type": Flag("type", "only events of this type", "TYPE"),
    "wait": _duration("waitSeconds", "wait up to this long"),
    "watch": Flag("watch", "redraw as things change"),
}
