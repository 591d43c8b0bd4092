"""What holds work up, as text: pauses, caps and resting fleets."""

from collections.abc import Iterator

from minerctl.cli.views.table import Hint, wrapped
from minerctl.cli.views.words import age, counted, item_name, relative, seconds_since, span
from minerctl.wire import Json

_CAPS = {
    "globalWip": "in progress",
    "perRepoWip": "in progress a repository",
    "maxClaimsPerRepo": "claims a repository",
}


def _where(pause: Json) -> str:
    return str(pause["repoFullName"] or "the queue")


def pause_line(pause: Json) -> str:
    end = f", resumes {relative(pause['until'])}" if pause["until"] else ""
    note = f": {pause['note']}" if pause["note"] else ""
    return f"{_where(pause)} is paused (since {relative(pause['since'])}{end}){note}"


def _fleet_line(fleet: Json) -> str:
    scope = f" on {fleet['repoFullName']}" if fleet["repoFullName"] else ""
    name = f"fleet {fleet['name']}{scope}"
    detail = f": {fleet['detail']}" if fleet["detail"] else ""
    if fleet["state"] != "resting":
        return f"{name} is {fleet['state']} ({counted(fleet['jobs'], 'job')}){detail}"
    again = f", next try {relative(fleet['nextTryAt'])}" if fleet["nextTryAt"] else ""
    return f"{name} has rested {age(fleet['restingSince'])}{again}{detail}"


def holdups(status: Json) -> list[str]:
    idle = [fleet for fleet in status.get("fleets", []) if fleet["state"] != "working"]
    return [*map(pause_line, status.get("pauses", [])), *map(_fleet_line, idle)]


def last_outputs(status: Json) -> dict[object, str]:
    """When each of the fleets' running agents last printed, by the token of its item."""
    agents = (agent for fleet in status.get("fleets", []) for agent in fleet.get("agents", []))
    return {agent["token"]: agent["lastOutputAt"] for agent in agents}


def silences(status: Json) -> list[str]:
    """Return a line for each agent that has printed nothing for a minute."""
    printed_at = last_outputs(status)
    return [
        f"{item_name(entry)} has been silent for {span(seconds)}"
        for entry in status["queue"]["inProgress"]
        if (seconds := seconds_since(printed_at.get(entry.get("token"))) or 0) >= 60
    ]


def capacity(status: Json) -> list[str]:
    """Return at most one line, about the fleets that are working and the daemon's caps."""
    jobs = [fleet["jobs"] for fleet in status.get("fleets", []) if fleet["state"] == "working"]
    caps = status.get("caps", {})
    limits = [f"{caps[key]} {what}" for key, what in _CAPS.items() if caps.get(key) is not None]
    parts = [f"{counted(len(jobs), 'fleet')} working, {counted(sum(jobs), 'job')}"] if jobs else []
    if limits:
        parts.append(f"at most {', '.join(limits)}")
    return ["; ".join(parts)] if parts else []


def paused(result: Json, params: Json) -> Iterator[str]:
    pause, running = result["pause"], result["inProgressCount"]
    end = f"; it resumes {relative(pause['until'])}" if pause["until"] else ""
    work = f"{running} still in progress" if running else "nothing is in progress"
    yield f"paused {_where(pause)}{end}; {work}"


def _obstacles(result: Json) -> Iterator[str]:
    """What `resume` cannot end."""
    for fleet in result.get("spentFleets", []):
        again = (
            f"takes work again {relative(fleet['nextTryAt'])}" if fleet["nextTryAt"] else "rests"
        )
        yield (
            f"fleet {fleet['name']} {again}: {fleet['detail'] or 'its budget is spent'}; "
            "to go on now, start it again with a larger budget"
        )
    if count := result.get("delayedCount"):
        yield (
            f"{counted(count, 'item')} delayed, the first due {relative(result['delayedUntil'])}; "
            "see `minerctl queue list --status delayed`, and end a delay with `queue requeue`"
        )


def resumed(result: Json, params: Json) -> Iterator[str]:
    yield from (f"resumed {_where(pause)}" for pause in result["resumed"])
    yield from (f"fleet {fleet['name']} will try at once" for fleet in result.get("fleets", []))
    yield from (f"{repo} will be tried at once" for repo in result.get("repositories", []))
    if result["resumed"] or result.get("fleets") or result.get("repositories"):
        yield from map(Hint, _obstacles(result))
    else:
        yield "no such pause" if result["pauses"] else "nothing was paused"
        yield from (line for sentence in _obstacles(result) for line in wrapped(sentence, "  "))
    for pause in result["pauses"]:
        flag = f" --repo {pause['repoFullName']}" if pause["repoFullName"] else ""
        yield f"{_where(pause)} is still paused; `minerctl resume{flag}` ends that"
