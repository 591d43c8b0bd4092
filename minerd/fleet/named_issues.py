"""`minerd work --issue`: queueing the issues, and saying at the end what became of each."""

from minerctl import refs
from minerctl.cli.live import with_hold
from minerctl.cli.views.words import item_name
from minerctl.wire import Connection, Json


def queue(daemon: Connection, issues: list[Json]) -> None:
    """An item that exists keeps its priority, and one that an agent is on is left to it."""
    for issue, entry in zip(issues, _added(daemon, issues), strict=True):
        if entry["status"] == "done" or entry["parked"] or entry["notBefore"]:
            daemon.call("queue.requeue", issue)
        with_hold(daemon, entry)  # No agent is to be paid for an issue that turns out to be held.


def first_entry(daemon: Connection, issues: list[Json]) -> Json:
    """The entry that the first issue would have, for a dry run."""
    return _added(daemon, issues, dryRun=True)[0]


def _added(daemon: Connection, issues: list[Json], **more: object) -> list[Json]:
    return list(daemon.call("queue.add", {"items": issues, "ifNew": True, **more})["entries"])


def outcome(daemon: Connection, issue: Json) -> tuple[str, str]:
    """Return a word and a line: the issue's question or failure, or else its pull request."""
    story, name = daemon.call("show", issue), item_name(issue)
    entry, last = story["entry"], story["attempts"][-1] if story["attempts"] else None
    if entry is None:
        return "removed", f"{name} is no longer in the queue"
    if (need := story["need"]) and entry["status"] == "queued":
        word = "parked" if entry["parked"] else "waiting"
        return word, f"{name}: {need['detail']}; {need['action']}"
    if entry["status"] == "in_progress":
        return "running", f"{name} is held by {entry['owner']}"
    if entry["heldBecause"]:
        remedy = f"minerctl queue requeue {name} --force"
        return "held", f"{name} is held ({entry['heldBecause']}); {remedy}"
    words = last and (last["note"] or last["summary"])
    if entry["status"] == "queued":
        if not (last and entry["notBefore"]):
            return "queued", f"{name} is still queued"
        return last["result"], f"{name}: {words or 'see its log'}; minerctl logs {name}"
    if pulls := [pr for pr in story["prs"] if pr["state"] != "closed"]:
        home = f"{refs.web_url(entry['apiBaseUrl'])}/{entry['repoFullName']}"
        return "PR", f"{name}: {home}/pull/{pulls[-1]['prNumber']}"
    said = f", and the agent said: {last['summary']}" if last and last["summary"] else ""
    return "no PR", f"{name} has no pull request{said}; minerctl queue requeue {name} --note '...'"
