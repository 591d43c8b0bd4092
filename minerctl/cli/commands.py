"""Every command, declared once. Parsing, the call, the text, help and completion follow from it."""

from __future__ import annotations

from minerctl.cli import actions as do
from minerctl.cli import operands as read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_NO_OPERANDS = read.fixed()


class Command:
    def __init__(
        self,
        usage: str,
        method: str,
        view: str,
        summary: str,
        example: str = "",
        flags: str = "",
        operands: read.Reader = _NO_OPERANDS,
        action: Callable[[do.Call], int | None] | None = None,
        *,
        listing: str = "",
        statuses: str = "",
        choices: str = "",
        destructive: bool = False,
    ) -> None:
        self.name, _, self.usage = usage.partition(": ")
        self.runs_a_command = " -- " in usage
        self.method = method
        self.view = view
        """`module.function`, under `views`."""
        self.summary = summary
        self.example = f"minerctl {self.name} {example}".strip()
        self.flags = flags.replace("+", "").split()
        self.repeatable = [flag[:-1] for flag in flags.split() if flag[-1] == "+"]
        """Written `flag+`. Given more than once, its parameter is a list."""
        self.operands = operands
        self.action = action or (do.every_page if listing else do.once)
        self.listing = listing
        """The key of the list that is paged through to its end."""
        self.statuses = statuses
        """What `--status` takes."""
        self.choices = choices
        """Operands for the shell to complete."""
        self.destructive = destructive
        """Never offered as a guess at what was meant."""


_WRITE = "api-base-url dry-run"
_TAKE = f"global-wip per-repo-wip repo owner ttl pid wait {_WRITE}"
_ISSUE = "acme/widgets#12"
_MINE = f"{_ISSUE} --owner agent-1"

# fmt: off
GROUPS = {
    "Every day": [
        Command("status", "status", "status.whole",
                "Show what needs you, who is working, and the pull requests",
                "--watch", "repo watch all api-base-url", action=do.status),
        Command("claim: REF", "claim", "claims.claimed", "Claim an issue",
                f"{_MINE} --ttl 2h", f"note owner ttl pid wait {_WRITE}", read.issue),
        Command("poll: REF", "poll", "pulls.polled", "Ask GitHub about a pull request now",
                "acme/widgets#34 --wait 30m", f"branch wait {_WRITE}", read.pull, do.poll),
        Command("show: [ITEM]", "show", "story.told", "Tell one issue's whole story",
                _ISSUE, "api-base-url", read.item_or_own),
        Command("logs: ITEM", "show", "log.harmless", "Print what an agent printed",
                f"{_ISSUE} --follow", "follow attempt api-base-url", read.item, do.logs),
        Command("pause", "queue.pause", "control.paused", "Serve no more; running work goes on",
                "--for 2h --note 'release freeze'", f"for repo note wait {_WRITE}"),
        Command("resume", "queue.resume", "control.resumed", "End a pause", flags=f"repo {_WRITE}"),
        Command("run: REF | --next -- COMMAND...", "queue.next", "queue.taken",
                "Hold an issue or an item while a command runs", "--next --wait 1h -- ./agent.sh",
                f"next max-time owner wait note repo global-wip per-repo-wip {_WRITE}",
                read.issue_or_next, do.run),
    ],
    "The queue": [
        Command("queue add: ITEM | --from FILE", "queue.add", "queue.added", "Queue work",
                f"{_ISSUE} --priority 5", f"priority from repo if-new {_WRITE}",
                read.item_or_list, do.add),
        Command("queue list", "queue.list", "queue.listed", "List items in queue order",
                "--status queued", "repo status api-base-url",
                listing="entries", statuses="queued in_progress done parked delayed held"),
        Command("queue next", "queue.next", "queue.taken", "Take the best item",
                "--owner agent-1 --wait 10m", _TAKE),
        Command("queue claim-batch", "queue.claimBatch", "queue.batch",
                "Take several, spread over repositories", "--global-wip 5 --per-repo-wip 2", _TAKE),
        Command("queue renew: ITEM", "queue.renew", "queue.renewed", "Extend the lease on an item",
                _MINE, f"owner token ttl {_WRITE}", read.item),
        Command("queue done: ITEM", "queue.done", "queue.changed", "Mark an item done",
                _MINE, f"note owner token force {_WRITE}", read.item),
        Command("queue release: ITEM", "queue.release", "queue.changed", "Give an item back",
                f"{_MINE} --delay 15m", f"delay no-fault note owner token force {_WRITE}",
                read.item),
        Command("queue park: ITEM", "queue.park", "queue.changed", "Set an item aside for a person",
                f"{_ISSUE} --note 'which database?'", f"note owner token force {_WRITE}",
                read.item),
        Command("queue requeue: ITEM | --parked", "queue.requeue", "queue.requeued",
                "Queue a done, parked or delayed item again",
                _ISSUE, f"parked repo {_WRITE}", read.item_or_parked),
        Command("queue remove: ITEM", "queue.remove", "queue.removed", "Delete an item",
                _ISSUE, _WRITE, read.item, destructive=True),
        Command("queue dashboard", "queue.dashboard", "queue.dashboard", "Show the queue's totals"),
    ],
    "Claims": [
        Command("claim renew: REF", "claim.renew", "claims.renewed", "Extend a claim",
                _MINE, f"owner token ttl {_WRITE}", read.issue),
        Command("claim release: REF", "claim.release", "claims.released", "Give up a claim",
                _MINE, f"owner token force {_WRITE}", read.issue),
        Command("claim list", "claim.list", "claims.listed", "List claims",
                "--status active", "repo status owner api-base-url",
                listing="claims", statuses="active released expired"),
        Command("claim reclaim", "claim.reclaim", "claims.reclaimed",
                "Expire old claims that have no lease",
                "--dry-run", f"max-age-ms repo {_WRITE}", destructive=True),
    ],
    "GitHub": [
        Command("track: [REPO]", "track.add", "tracks.tracked",
                "Follow a repository's issues, or list the tracks", "acme/widgets --label agent",
                "label+ assignee priority follow-ups dry-run", read.repo_or_nothing, do.track),
        Command("untrack: REPO", "track.remove", "tracks.untracked", "Stop following a repository",
                "acme/widgets", "dry-run", read.repo, destructive=True),
        Command("brief: [ITEM]", "brief", "tracks.brief", "Print what an agent needs to know",
                _ISSUE, "max-bytes api-base-url", read.item_or_own),
        Command("watch: REF...", "watch.add", "pulls.watched", "Keep polling pull requests",
                "--mine", f"issue mine all {_WRITE}", read.pulls),
        Command("unwatch: REF...", "watch.remove", "pulls.unwatched", "Stop polling pull requests",
                "acme/widgets#34", f"mine all {_WRITE}", read.pulls, destructive=True),
    ],
    "Events and run state": [
        Command("ledger list", "events.read", "events.listed", "List events",
                "--follow --from-now --type needs_you",
                "repo+ type+ since after ago from-now follow api-base-url",
                action=do.events, listing="events"),
        Command("ledger append: TYPE", "events.append", "events.appended", "Append an event",
                """deployed --payload '{"ok": true}'""", f"repo payload {_WRITE}",
                read.word("type", "the event's type")),
        Command("state get: REPO", "state.get", "events.run_state", "Show a repository's run state",
                "acme/widgets", "api-base-url", read.repo),
        Command("state set: REPO STATE", "state.set", "events.run_state",
                "Set idle, discovering, planning or preparing", "acme/widgets planning", _WRITE,
                read.repo_and_state, choices="idle discovering planning preparing"),
    ],
    "Looking after it": [
        Command("ping", "ping", "admin.pong", "See that the daemon answers"),
        Command("doctor", "doctor", "admin.findings", "Check the stores, the disk and the token",
                action=do.doctor),
        Command("backup: DIR", "backup", "admin.backed_up", "Copy the stores while the daemon runs",
                "~/backups/monday", "dry-run", read.folder),
        Command("purge", "purge", "admin.purged", "Remove a repository from every store",
                "--repo acme/widgets --dry-run", f"repo {_WRITE}", read.repo_by_flag,
                destructive=True),
        Command("rebuild", "portfolio.rebuild", "admin.rebuilt",
                "Derive the PR portfolio from the ledger again", flags="dry-run"),
        Command("metrics", "metrics", "admin.verbatim", "Print all metrics, for Prometheus"),
        Command("queue metrics", "metrics", "admin.verbatim", "Print the queue's metrics",
                operands=read.fixed(scope="queue")),
        Command("ledger metrics", "metrics", "admin.verbatim", "Print the ledger's metrics",
                operands=read.fixed(scope="ledger")),
        Command("call: METHOD [JSON]", "", "admin.as_json", "Call any RPC method",
                """claim.list '{"limit": 5}'""", "dry-run", read.method_and_params, do.any_method),
        Command("completion: SHELL", "", "admin.verbatim",
                "Print the completion script for bash or zsh", "bash", "",
                read.word("shell", "bash or zsh"), do.completion, choices="bash zsh"),
    ],
}
# fmt: on
COMMANDS = {command.name: command for group in GROUPS.values() for command in group}

ALIASES = {"manage status": "status", "manage poll": "poll", "claim claim": "claim"}
"""loopover-miner's spellings."""


def family(word: str) -> list[Command]:
    """The commands that begin with this word, in one spelling or another."""
    aliased = [name for alias, name in ALIASES.items() if alias.split()[0] == word]
    return [c for c in COMMANDS.values() if c.name.split()[0] == word or c.name in aliased]
