"""Every command and flag, as data. Parsing, help and completion are all made from this."""

from __future__ import annotations

import json

from minerctl import refs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Flag:
    def __init__(
        self, param: str, help: str, metavar: str = "", parse: Callable[[str], object] = str
    ) -> None:
        self.param = param
        self.help = help
        self.metavar = metavar
        """Empty for a switch."""
        self.parse = parse


def parse_object(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"{refs.quoted(text)} is not a JSON object, such as '{{\"key\": 1}}'")
    return value


def _duration(param: str, help: str) -> Flag:
    return Flag(param, help, "DURATION", refs.parse_duration)


def _count(param: str, help: str, metavar: str = "N") -> Flag:
    return Flag(param, help, metavar, refs.parse_count)


GLOBAL_FLAGS = ("json", "socket", "state-dir", "timeout", "help", "version")
FLAGS = {
    "json": Flag("json", "print one JSON object"),
    "socket": Flag("socket", "the daemon's socket [MINERD_SOCKET]", "PATH"),
    "state-dir": Flag("stateDir", "the folder that holds the socket [MINERD_STATE_DIR]", "DIR"),
    "timeout": _duration("timeout", "how long a call may take, on top of any wait (30s)"),
    "help": Flag("help", "show this help"),
    "version": Flag("version", "show minerctl's version"),
    "after": _count("after", "only events after this id; 0 is the start", "ID"),
    "all": Flag("all", "every pull request"),
    "api-base-url": Flag("apiBaseUrl", "another GitHub host", "URL", refs.parse_api_url),
    "branch": Flag("branch", "record this branch instead of GitHub's", "NAME"),
    "delay": _duration("delaySeconds", "do not serve it again before this has passed"),
    "dry-run": Flag("dryRun", "say what would happen, and change nothing"),
    "follow": Flag("follow", "keep printing events as they come"),
    "force": Flag("force", "do it whoever the holder is"),
    "from": Flag("from", "read a REF and an optional priority a line; - is stdin", "FILE"),
    "global-wip": _count("globalWip", "take nothing if this many are in progress"),
    "issue": Flag(
        "issueNumber", "on a merge, finish and release this issue", "N", refs.parse_number
    ),
    "max-age-ms": _count("maxAgeMs", "how old a claim must be (14 days)", "MS"),
    "mine": Flag("mine", "the token's own open pull requests"),
    "next": Flag("next", "take the next item of the queue"),
    "note": Flag("note", "a note to keep with the claim", "TEXT"),
    "owner": Flag("owner", "who holds it [MINERD_OWNER, except in a list]", "NAME"),
    "payload": Flag("payload", "a JSON object", "JSON", parse_object),
    "per-repo-wip": _count("perRepoWip", "pass over repositories with this many in progress"),
    "pid": Flag("pid", "hold it for as long as this process lives", "PID", refs.parse_number),
    "priority": Flag("priority", "higher goes first (0)", "N", refs.parse_priority),
    "repo": Flag("repoFullName", "this repository", "REPO", refs.parse_repo),
    "since": _count("since", "only events with a higher seq", "SEQ"),
    "status": Flag("status", "only those with this status", "STATUS"),
    "token": _count("token", "the lease's token, which proves who holds it"),
    "ttl": _duration("ttlSeconds", "how long the lease lasts unless it is renewed"),
    "type": Flag("type", "only events of this type", "TYPE"),
    "wait": _duration("waitSeconds", "wait up to this long"),
    "watch": Flag("watch", "redraw as things change"),
}


class Command:
    def __init__(
        self,
        usage: str,
        method: str,
        summary: str,
        example: str,
        flags: str = "",
        listing: str | None = None,
    ) -> None:
        self.name, _, self.operands = usage.partition(": ")
        self.method = method
        self.summary = summary
        self.example = f"minerctl {self.name} {example}".strip()
        self.flags = flags.split()
        self.listing = listing
        """The key of the list that is paged through to its end."""


_WRITE = "api-base-url dry-run"
_TAKE = f"global-wip per-repo-wip repo owner ttl pid wait {_WRITE}"
_ISSUE = "acme/widgets#12"

# fmt: off
COMMANDS = {command.name: command for command in (
    Command("status", "status", "Show pull requests, claims and the queue",
            "--watch", "repo watch all api-base-url"),
    Command("claim: REF", "claim", "Claim an issue",
            f"{_ISSUE} --owner agent-1 --ttl 2h", f"note owner ttl pid wait {_WRITE}"),
    Command("claim renew: REF", "claim.renew", "Extend a claim",
            f"{_ISSUE} --owner agent-1", f"owner token ttl {_WRITE}"),
    Command("claim release: REF", "claim.release", "Give up a claim",
            f"{_ISSUE} --owner agent-1", f"owner token force {_WRITE}"),
    Command("claim list", "claim.list", "List claims",
            "--status active", "repo status owner api-base-url", "claims"),
    Command("claim reclaim", "claim.reclaim", "Expire old claims that have no lease",
            "--dry-run", f"max-age-ms repo {_WRITE}"),
    Command("queue add: REF | REPO ID | --from FILE", "queue.add", "Queue work",
            f"{_ISSUE} --priority 5", f"priority from {_WRITE}"),
    Command("queue next", "queue.next", "Take the best item",
            "--owner agent-1 --wait 10m", _TAKE),
    Command("queue claim-batch", "queue.claimBatch", "Take several, spread over repositories",
            "--global-wip 5 --per-repo-wip 2", _TAKE),
    Command("queue renew: REF | REPO ID", "queue.renew", "Extend the lease on an item",
            f"{_ISSUE} --owner agent-1", f"owner token ttl {_WRITE}"),
    Command("queue done: REF | REPO ID", "queue.done", "Mark an item done",
            f"{_ISSUE} --owner agent-1", f"owner token force {_WRITE}"),
    Command("queue release: REF | REPO ID", "queue.release", "Give an item back",
            f"{_ISSUE} --owner agent-1 --delay 15m", f"delay owner token force {_WRITE}"),
    Command("queue requeue: REF | REPO ID", "queue.requeue", "Queue a done or parked item again",
            _ISSUE, _WRITE),
    Command("queue remove: REF | REPO ID", "queue.remove", "Delete an item", _ISSUE, _WRITE),
    Command("queue list", "queue.list", "List items in queue order",
            "--status queued", "repo status api-base-url", "entries"),
    Command("queue dashboard", "queue.dashboard", "Show the queue's totals", ""),
    Command("queue metrics", "metrics", "Print the queue's metrics", ""),
    Command("run: REF | --next -- COMMAND...", "", "Hold an issue or an item while a command runs",
            "--next --wait 1h -- ./agent.sh",
            f"next owner wait note repo global-wip per-repo-wip {_WRITE}"),
    Command("poll: REF", "poll", "Ask GitHub about a pull request now",
            "acme/widgets#34 --wait 30m", f"branch wait {_WRITE}"),
    Command("watch: REF...", "watch.add", "Keep polling pull requests",
            "--mine", f"issue mine all {_WRITE}"),
    Command("unwatch: REF...", "watch.remove", "Stop polling pull requests",
            "acme/widgets#34", f"mine all {_WRITE}"),
    Command("state get: REPO", "state.get", "Show a repository's run state",
            "acme/widgets", "api-base-url"),
    Command("state set: REPO STATE", "state.set", "Set idle, discovering, planning or preparing",
            "acme/widgets planning", _WRITE),
    Command("ledger list", "events.read", "List events",
            "--type claim_acquired --follow", "repo type since after follow api-base-url",
            "events"),
    Command("ledger append: TYPE", "events.append", "Append an event",
            """deployed --payload '{"ok": true}'""", f"repo payload {_WRITE}"),
    Command("ledger metrics", "metrics", "Print the ledger's metrics", ""),
    Command("metrics", "metrics", "Print all metrics, for Prometheus", ""),
    Command("doctor", "doctor", "Check the stores, the disk and the token", ""),
    Command("backup: DIR", "backup", "Copy the stores while the daemon runs",
            "~/backups/monday", "dry-run"),
    Command("purge", "purge", "Remove a repository from every store",
            "--repo acme/widgets --dry-run", f"repo {_WRITE}"),
    Command("rebuild", "portfolio.rebuild", "Derive the PR portfolio from the ledger again",
            "", "dry-run"),
    Command("ping", "ping", "See that the daemon answers", ""),
    Command("call: METHOD [JSON]", "", "Call any RPC method",
            """claim.list '{"limit": 5}'""", "dry-run"),
    Command("completion: SHELL", "", "Print the completion script for bash or zsh", "bash"),
)}
# fmt: on

ALIASES = {"manage status": "status", "manage poll": "poll", "claim claim": "claim"}
"""loopover-miner's spellings."""
