"""What a script may say to minerd, said alike to the released code and to today's."""

import json
import re
import shlex

from tests.support.github import check

# One line for each kind of reply that a script may read, in an order that reaches it.
_SINCE_0_1 = """
ping
state get acme/widgets
state set acme/widgets planning
claim acme/widgets#1 --owner a --note why
claim acme/widgets#1 --owner b
claim renew acme/widgets#1 --owner a --ttl 1h
claim list
claim release acme/widgets#1 --owner a
claim reclaim
queue next
queue add acme/widgets#2 --priority 5
queue add acme/widgets chore
queue add acme/widgets#3 --dry-run
queue next --owner a
queue renew acme/widgets#2 --owner a
queue done acme/widgets#2 --owner b
queue done acme/widgets#2 --owner a
queue requeue acme/widgets#2
queue claim-batch --global-wip 2 --owner a
queue release acme/widgets#2 --owner a --delay 1h
queue next --owner a
queue list
queue dashboard
poll acme/widgets#7
watch acme/widgets#7 --issue 2
status
unwatch acme/widgets#7
queue remove acme/widgets chore
run acme/widgets#4 -- sh -c 'echo $MINERD_REPO $MINERD_ISSUE; exit 3'
ledger append deployed --repo acme/widgets --payload '{"ok": true}'
ledger list --type deployed
call state.get '{"repoFullName": "acme/widgets"}'
rebuild
backup copy
purge --repo acme/gone
""".strip().splitlines()
_SINCE_0_2 = """
queue add acme/widgets#20 --if-new
queue add acme/widgets#20 --if-new
queue park acme/widgets#20 --note which
queue list --status parked
show acme/widgets#20
logs acme/widgets#20
pause --repo acme/widgets --for 1h --note freeze
queue next --owner a --repo acme/widgets
status
resume --repo acme/widgets
queue requeue --parked
track
track acme/gears --label agent --follow-ups 2 --dry-run
untrack acme/gears
""".strip().splitlines()
_SINCE_0_3 = """
queue park acme/widgets#20
queue requeue acme/widgets#20 --note again
queue park acme/widgets#20
queue requeue --needs parked
queue requeue acme/widgets#20 acme/widgets#2 --note both
report --repo acme/gears
track acme/gears --label agent --trust bot --comments --dry-run
""".strip().splitlines()
COMMANDS = {
    "0.1.0": _SINCE_0_1,
    "0.2.0": _SINCE_0_1 + _SINCE_0_2,
    "0.3.0": _SINCE_0_1 + _SINCE_0_2 + _SINCE_0_3,
}
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
_UNSTEADY = re.compile(r"(token|pid|minerd|event) [\d.]+|\b\d+(?:ms|[smhd])\b|^\d+(?=  )", re.M)


def converse(release, daemon, github, as_json):
    """Each command's exit code and output, less what differs from one run to the next."""
    pull = github.add(7, checks=[check("tests", "failure")])
    said = {}
    for number, line in enumerate(COMMANDS[release]):
        done = daemon.ctl(*["--json"] * as_json, *shlex.split(line))
        output = _TIME.sub("TIME", done.stdout)
        for text, name in (github.url, "URL"), (str(daemon.root), "ROOT"), (pull.sha, "SHA"):
            output = output.replace(text, name)
        if as_json and output.startswith("{"):
            output = json.loads(output, object_hook=_steady)
        else:
            output = re.sub(" +", " ", _UNSTEADY.sub(r"\1 N", output))
        said[f"{number}: {line}"] = {"exitCode": done.returncode, "output": output}
    return said


def _steady(record):
    for key in ("token", "pid", "id", "seq", "cursor", "version", "oldestQueuedAgeMs", "detail"):
        if record.get(key) is not None:
            record[key] = type(record[key]).__name__
    if record.get("error"):
        record["error"] = record["error"].partition(":")[0]
    return record
