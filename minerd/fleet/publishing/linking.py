"""Telling the daemon which pull request an attempt has led to, or that there is none."""

from dataclasses import replace

from minerctl import refs
from minerctl.cli.views.pulls import FINISHED
from minerd.endings import EndCause
from minerd.fleet.context import Context
from minerd.fleet.messages import Blocked, Obstacle, Step
from minerd.fleet.publishing.github import GitHub
from minerd.fleet.workspaces.workspace import Workspace


def link(context: Context, number: int) -> None:
    issue = refs.number_in(context.item["identifier"], "issue:")
    pull = {"repoFullName": context.item["repoFullName"], "prNumber": number}
    context.ask("watch.add", pull | {"issueNumber": issue})


def note_no_pull(context: Context) -> None:
    context.tell(replace(context.progress, obstacle=Obstacle(EndCause.NO_PR)))


def look_for_pull(context: Context, workspace: Workspace) -> None:
    """Link the pull request that an agent has opened itself, where tracking will not find it."""
    story = context.call("show")
    is_linked = any(pr["state"] not in FINISHED for pr in story["prs"])
    if is_linked or (story["nextMove"] and not context.options.issues):
        return
    context.begin(Step.PUBLISH)
    try:
        pulls = GitHub.of(context).pulls_from(context.item["repoFullName"], workspace.remote_branch)
    except Blocked:
        return context.say("GitHub could not be asked whether the agent has opened a pull request")
    if pull := next((pull for pull in pulls if pull.state == "open"), None):
        return link(context, pull.number)
    note_no_pull(context)
