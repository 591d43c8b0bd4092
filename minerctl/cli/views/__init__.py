"""Each command's result, as text.

A view is a function from a result and the call's parameters to the lines to print.
"""

from collections.abc import Callable, Iterable

from minerctl.cli.views import (
    admin,
    claims,
    control,
    events,
    pulls,
    queue,
    report,
    status,
    story,
    tracks,
)
from minerctl.cli.views.table import print_lines
from minerctl.wire import Json

VIEWS: dict[str, Callable[[Json, Json], Iterable[str]]] = {
    "backup": admin.backed_up,
    "brief": tracks.brief,
    "call": admin.as_json,
    "claim": claims.claimed,
    "claim list": claims.listed,
    "claim reclaim": claims.reclaimed,
    "claim release": claims.released,
    "claim renew": claims.renewed,
    "completion": admin.verbatim,
    "doctor": admin.findings,
    "ledger append": events.appended,
    "ledger list": events.listed,
    "ledger metrics": admin.verbatim,
    "metrics": admin.verbatim,
    "pause": control.paused,
    "ping": admin.pong,
    "poll": pulls.polled,
    "purge": admin.purged,
    "queue add": queue.added,
    "queue claim-batch": queue.batch,
    "queue dashboard": queue.dashboard,
    "queue done": queue.changed,
    "queue list": queue.listed,
    "queue metrics": admin.verbatim,
    "queue next": queue.taken,
    "queue park": queue.changed,
    "queue release": queue.changed,
    "queue remove": queue.removed,
    "queue renew": queue.renewed,
    "queue requeue": queue.requeued,
    "rebuild": admin.rebuilt,
    "report": report.report,
    "resume": control.resumed,
    "show": story.told,
    "state get": events.run_state,
    "state set": events.run_state,
    "status": status.piped,
    "stop": queue.stopped,
    "track": tracks.tracked,
    "untrack": tracks.untracked,
    "unwatch": pulls.unwatched,
    "watch": pulls.watched,
}


def show(command: str, result: Json, params: Json) -> None:
    print_lines(VIEWS[command](result, params))
    if "dryRun" in params:
        print("(dry run: nothing was changed)")
