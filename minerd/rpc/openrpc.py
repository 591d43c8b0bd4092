"""The OpenRPC document of `rpc.discover`, made from the types that check each call."""

from functools import cache
from typing import Any

import msgspec

from minerctl import __version__
from minerd.rpc.registry import METHODS, Method

# A parameter means the same in every method, unless it is also listed as "method parameter".
_DESCRIPTIONS = {
    "action": "What a person must type to log the fleet's agent in.",
    "after": "The `cursor` of the page before.",
    "agoSeconds": "Start with the events of this long ago, unless `after` is given.",
    "report agoSeconds": "How far back to look.",
    "all": "Every pull request in the portfolio that is not finished.",
    "apiBaseUrl": "The GitHub host in the key, which is never contacted.",
    "assignee": "Queue the open issues that are assigned to this login.",
    "backoff": "Delay the item by a time that doubles with each failure in a row.",
    "branch": "Record this branch instead of GitHub's.",
    "comments": "Whether a plain comment by somebody who can push starts a round.",
    "cause": "The kind of thing that makes the fleet rest.",
    "attempt.report cause": "Why the attempt ended, which decides what has to wait.",
    "contributor": "The repository is somebody else's, so merging is left to its maintainers.",
    "delaySeconds": "Do not serve the item again before this has passed.",
    "detail": "Why the fleet rests.",
    "attempt.report detail": "Why the repository cannot be used, if that was the cause.",
    "dir": "An absolute path on the daemon's machine.",
    "dryRun": "Answer as the real call would, and change nothing.",
    "exitCode": "The command's exit code, for the attempt's record.",
    "fault": "Count the failure with which a probe's agent gave its own item back.",
    "followUps": "How many rounds a linked pull request may get.",
    "force": "Act whoever the holder is.",
    "queue.requeue force": "Also override a hold, until the reason for it changes.",
    "forSeconds": "End the pause after this long.",
    "fromNow": "Start after the newest event, unless `after` is given.",
    "globalWip": "Take nothing while this many items are in progress.",
    "identifier": "`issue:N`, `pr:N` or free text.",
    "ifNew": "Leave an item that exists, in any state, untouched.",
    "issueNumber": "The issue's number.",
    "watch.add issueNumber": "Link the pull request to this issue, which its merge then finishes.",
    "items": "Several items, handled in one transaction.",
    "queue.next items": "Serve only these.",
    "jobs": "How many commands the fleet runs at once.",
    "labels": "Queue the open issues that have all of these.",
    "launch": "Record the attempt as a fleet's launch, within these bounds. It implies `log`.",
    "launched": "The agent or the command is being started.",
    "leastTried": "Prefer the item with the fewest attempts.",
    "leftBehind": "A phrase for the work that exists only in the workspace.",
    "limit": "The most records in a page.",
    "log": "Name a file for the attempt's output, which the caller then writes.",
    "maxAgeMs": "How old a claim must be.",
    "maxBytes": "The most bytes of text to give.",
    "maxOpen": "Start no new issue while this many of our pull requests are open or under way.",
    "measures": "The figures that this agent normally reports. A missing one is then estimated.",
    "mine": "The token's own open pull requests.",
    "name": "What the fleet is called.",
    "nextTrySeconds": "How long until the resting fleet tries an item.",
    "needs": "Every item that has a need of this kind.",
    "noFault": "Count no failure.",
    "note": "Text to keep with it, for people.",
    "queue.requeue note": "An order that leads the item's brief until an attempt ends `done`.",
    "owner": "Who holds the lease, or asks for it.",
    "claim.list owner": "Only this owner's claims.",
    "parked": "Every parked item, or those of `repoFullName`.",
    "payload": "Any JSON object.",
    "perRepoWip": "Pass over repositories with this many items in progress.",
    "pid": "The lease lasts as long as this process.",
    "pidNamespace": "The caller's, as `BOOT_ID/INODE`, so that a foreign pid is refused.",
    "prepared": "The workspace was fetched, and the checks have passed.",
    "priority": "Higher goes first.",
    "prNumber": "The pull request's number.",
    "prs": "Several pull requests.",
    "ready": "The id of the verified commit that awaits publishing.",
    "remedy": "What a person can do about `detail`.",
    "repoFullName": "`owner/repo`, in any letter case, or its clone URL.",
    "events.read repoFullName": "Only this repository's events, or those of any in a list.",
    "restingSeconds": "How long the fleet has rested so far.",
    "result": "How the attempt ended.",
    "resumeCommand": "The words that resume the agent's session by hand, in the workspace.",
    "rows": "False leaves the pull requests out.",
    "scope": "Only the queue's metrics, or the ledger's.",
    "sessionId": "The agent's session, which a later attempt may resume.",
    "since": "Only events with a higher `seq`.",
    "state": "What it is doing now.",
    "status": "Only those with this status.",
    "strict": "Fail if the issue's own text could not be fetched.",
    "summary": "The agent's last message, or the last line that the command printed.",
    "supervisorPid": "A second process that keeps the lease alive, and stops `pid` if it is lost.",
    "token": "The lease's token, which proves who holds it.",
    "trust": "The bots whose reviews start rounds, and whose pull requests count as ours.",
    "ttlSeconds": "How long the lease lasts unless it is renewed.",
    "type": "The event's type.",
    "events.read type": "Only events of this type, or of any in a list.",
    "usage": "The tokens and the cost of this attempt alone.",
    "waitSeconds": "Wait up to this long.",
    "workspace": "The folder in which the attempt runs.",
}


@cache
def document() -> dict[str, Any]:
    types = [kind for method in METHODS.values() for kind in (method.params, method.result)]
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schema_of = dict(zip(types, schemas, strict=True))
    return {
        "openrpc": "1.3.2",
        "info": {"title": "minerd", "version": __version__},
        "methods": [
            {
                "name": method.name,
                "summary": method.summary,
                "x-writes": method.writes,
                "paramStructure": "by-name",
                "params": _params(method, components[_component_name(schema_of[method.params])]),
                "result": {"name": "result", "schema": schema_of[method.result]},
            }
            for method in METHODS.values()
        ],
        "components": {"schemas": components},
    }


def _component_name(reference: dict[str, str]) -> str:
    return reference["$ref"].rpartition("/")[2]


def _params(method: Method, schema: dict[str, Any]) -> list[dict[str, Any]]:
    """The method's parameters, with the required ones first."""
    return [
        {
            "name": name,
            "description": _DESCRIPTIONS.get(f"{method.name} {name}", _DESCRIPTIONS.get(name, "")),
            "required": name in schema["required"],
            "schema": schema["properties"][name],
        }
        for name in sorted(schema["properties"], key=lambda name: name not in schema["required"])
    ]
