"""The table of commands, from which parsing, help and completion are derived."""

from minerctl.cli import operands as read

_NO_OPERANDS = read.fixed()


class Command:
    """One command. `flags`, `repeatable`, `statuses` and `choices` are space-separated words."""

    def __init__(
        self,
        name: str,
        summary: str,
        *,
        usage: str = "",
        method: str = "",
        example: str = "",
        flags: str = "",
        repeatable: str = "",
        operands: read.Reader = _NO_OPERANDS,
        list_key: str = "",
        statuses: str = "",
        choices: str = "",
        runs_a_command: bool = False,
        destructive: bool = False,
    ) -> None:
        self.name = name
        self.summary = summary
        self.usage = usage
        self.method = method
        self.example = f"minerctl {name} {example}".strip()
        self.flags = flags.split()
        self.repeatable = repeatable.split()
        """These flags may be given more than once. Their parameter is then a list."""
        self.operands = operands
        self.list_key = list_key
        """If the method returns pages, this key of a page holds its records."""
        self.statuses = statuses.split()
        """The values that `--status` accepts."""
        self.choices = choices.split()
        """The operands that shell completion offers."""
        self.runs_a_command = runs_a_command
        """Whether the words after `--` are a program to run, and not operands."""
        self.destructive = destructive
        """A destructive command is never suggested as the correction of a typing mistake."""


_WRITE = "api-base-url dry-run"
_TAKE = f"global-wip per-repo-wip repo owner ttl pid wait {_WRITE}"
_ISSUE = "acme/widgets#12"
_MINE = f"{_ISSUE} --owner agent-1"

# fmt: off
GROUPS = {
    "Every day": [
        Command("status", "Show what needs you, who is working, and the pull requests",
                method="status", example="--watch", flags="repo watch all api-base-url"),
        Command("claim", "Claim an issue", usage="REF", method="claim",
                example=f"{_MINE} --ttl 2h", flags=f"note owner ttl pid wait {_WRITE}",
                operands=read.issue),
        Command("poll", "Ask GitHub about a pull request now", usage="REF", method="poll",
                example="acme/widgets#34 --wait 30m", flags=f"branch wait {_WRITE}",
                operands=read.pull),
        Command("report", "Sum up what the agents did, and what it cost", method="report",
                example="--ago 12h", flags="ago repo api-base-url"),
        Command("show", "Tell one issue's whole story", usage="[ITEM]", method="show",
                example=_ISSUE, flags="api-base-url", operands=read.item_or_own),
        Command("logs", "Print what an agent printed", usage="ITEM", method="show",
                example=f"{_ISSUE} --follow", flags="follow attempt api-base-url",
                operands=read.item),
        Command("stop", "Stop an item's agent, and park it", usage="ITEM", method="queue.stop",
                example=f"{_ISSUE} --note 'wrong approach'", flags=f"note wait {_WRITE}",
                operands=read.item, destructive=True),
        Command("pause", "Serve no more; running work goes on", method="queue.pause",
                example="--for 2h --note 'release freeze'", flags=f"for repo note wait {_WRITE}"),
        Command("resume", "End a pause, and wake resting fleets", method="queue.resume",
                flags=f"repo {_WRITE}"),
        Command("run", "Hold an issue or an item while a command runs",
                usage="REF | --next -- COMMAND...", method="queue.next",
                example="--next --wait 1h -- ./agent.sh",
                flags=f"next max-time owner wait note repo global-wip per-repo-wip {_WRITE}",
                operands=read.issue_or_next, runs_a_command=True),
    ],
    "The queue": [
        Command("queue add", "Queue work", usage="ITEM | --from FILE", method="queue.add",
                example=f"{_ISSUE} --priority 5", flags=f"priority from repo if-new {_WRITE}",
                operands=read.item_or_list),
        Command("queue list", "List items in queue order", method="queue.list",
                example="--status queued", flags="repo status api-base-url", list_key="entries",
                statuses="queued in_progress done parked delayed held"),
        Command("queue next", "Take the best item", method="queue.next",
                example="--owner agent-1 --wait 10m", flags=_TAKE),
        Command("queue claim-batch", "Take several, spread over repositories",
                method="queue.claimBatch", example="--global-wip 5 --per-repo-wip 2", flags=_TAKE),
        Command("queue renew", "Extend the lease on an item", usage="ITEM", method="queue.renew",
                example=_MINE, flags=f"owner token ttl {_WRITE}", operands=read.item),
        Command("queue done", "Mark an item done", usage="ITEM", method="queue.done",
                example=_MINE, flags=f"note owner token force {_WRITE}", operands=read.item),
        Command("queue release", "Give an item back", usage="ITEM", method="queue.release",
                example=f"{_MINE} --delay 15m",
                flags=f"delay no-fault note owner token force {_WRITE}", operands=read.item),
        Command("queue park", "Set an item aside for a person", usage="ITEM", method="queue.park",
                example=f"{_ISSUE} --note 'which database?'",
                flags=f"note owner token force {_WRITE}", operands=read.item),
        Command("queue requeue", "Queue a done, parked or delayed item again",
                usage="ITEM... | --parked | --needs KIND", method="queue.requeue",
                example=f"{_ISSUE} --note 'use SQLite'",
                flags=f"note force parked needs repo {_WRITE}", operands=read.items_to_requeue),
        Command("queue remove", "Delete an item", usage="ITEM", method="queue.remove",
                example=_ISSUE, flags=_WRITE, operands=read.item, destructive=True),
        Command("queue dashboard", "Show the queue's totals", method="queue.dashboard"),
    ],
    "Claims": [
        Command("claim renew", "Extend a claim", usage="REF", method="claim.renew", example=_MINE,
                flags=f"owner token ttl {_WRITE}", operands=read.issue),
        Command("claim release", "Give up a claim", usage="REF", method="claim.release",
                example=_MINE, flags=f"owner token force {_WRITE}", operands=read.issue),
        Command("claim list", "List claims", method="claim.list", example="--status active",
                flags="repo status owner api-base-url", list_key="claims",
                statuses="active released expired"),
        Command("claim reclaim", "Expire old claims that have no lease", method="claim.reclaim",
                example="--dry-run", flags=f"max-age-ms repo {_WRITE}", destructive=True),
    ],
    "GitHub": [
        Command("track", "Follow a repository's issues, or list the tracks", usage="[REPO]",
                method="track.add", example="acme/widgets --label agent",
                flags="label assignee priority follow-ups trust comments contributor max-open "
                "dry-run",
                repeatable="label trust", operands=read.repo_or_nothing),
        Command("untrack", "Stop following a repository", usage="REPO", method="track.remove",
                example="acme/widgets", flags="dry-run", operands=read.repo, destructive=True),
        Command("brief", "Print what an agent needs to know", usage="[ITEM]", method="brief",
                example=_ISSUE, flags="max-bytes strict api-base-url",
                operands=read.item_or_own),
        Command("watch", "Keep polling pull requests", usage="REF...", method="watch.add",
                example="--mine", flags=f"issue mine all {_WRITE}", operands=read.pulls),
        Command("unwatch", "Stop polling pull requests", usage="REF...", method="watch.remove",
                example="acme/widgets#34", flags=f"mine all {_WRITE}", operands=read.pulls,
                destructive=True),
    ],
    "Events and run state": [
        Command("ledger list", "List events", method="events.read",
                example="--follow --from-now --type needs_you",
                flags="repo type since after ago from-now follow api-base-url",
                repeatable="repo type", list_key="events"),
        Command("ledger append", "Append an event", usage="TYPE", method="events.append",
                example="""deployed --payload '{"ok": true}'""", flags=f"repo payload {_WRITE}",
                operands=read.word("type", "the event's type")),
        Command("state get", "Show a repository's run state", usage="REPO", method="state.get",
                example="acme/widgets", flags="api-base-url", operands=read.repo),
        Command("state set", "Set idle, discovering, planning or preparing", usage="REPO STATE",
                method="state.set", example="acme/widgets planning", flags=_WRITE,
                operands=read.repo_and_state, choices="idle discovering planning preparing"),
    ],
    "Looking after it": [
        Command("ping", "See that the daemon answers", method="ping"),
        Command("doctor", "Check the stores, the disk and the token", method="doctor"),
        Command("backup", "Copy the stores while the daemon runs", usage="DIR", method="backup",
                example="~/backups/monday", flags="dry-run", operands=read.folder),
        Command("purge", "Remove a repository from every store", method="purge",
                example="--repo acme/widgets --dry-run", flags=f"repo {_WRITE}",
                operands=read.repo_by_flag, destructive=True),
        Command("rebuild", "Derive the PR portfolio and the queue's index again",
                method="portfolio.rebuild", flags="dry-run"),
        Command("metrics", "Print all metrics, for Prometheus", method="metrics"),
        Command("queue metrics", "Print the queue's metrics", method="metrics",
                operands=read.fixed(scope="queue")),
        Command("ledger metrics", "Print the ledger's metrics", method="metrics",
                operands=read.fixed(scope="ledger")),
        Command("call", "Call any RPC method", usage="METHOD [JSON]",
                example="""claim.list '{"limit": 5}'""", flags="dry-run",
                operands=read.method_and_params),
        Command("completion", "Print the completion script for bash or zsh", usage="SHELL",
                example="bash", operands=read.word("shell", "bash or zsh"), choices="bash zsh"),
    ],
}
# fmt: on
COMMANDS = {command.name: command for group in GROUPS.values() for command in group}

ALIASES = {"manage status": "status", "manage poll": "poll", "claim claim": "claim"}
"""These are loopover-miner's spellings of the same commands."""


def commands_under(word: str) -> list[Command]:
    """Return the commands whose name or alias begins with this word."""
    aliased = [name for alias, name in ALIASES.items() if alias.split()[0] == word]
    return [
        command
        for command in COMMANDS.values()
        if command.name.split()[0] == word or command.name in aliased
    ]
