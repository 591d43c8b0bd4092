"""A need as a person reads it: with its title, its page on GitHub, and what to do about it."""

import shlex

from minerctl import refs
from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx
from minerd.stores.queue import followed, launches, queue_items
from minerd.stores.queue.needs import Kind, NeedRow, Subject
from minerd.stores.queue.queue_items import Key
from minerd.stores.records import Record

_REQUEUE = "minerctl queue requeue {item}"
_INSTRUCT = f"{_REQUEUE} --note '...'"
_ACTION_AFTER_FAILURES = f"read minerctl logs {{item}}, then {_REQUEUE}"
_ACTIONS = {
    Kind.PARKED: _INSTRUCT,
    Kind.FLEET_RESTING: "mend what makes the agent fail, then minerctl resume",
    Kind.AGENT_UNAVAILABLE: "log the agent in or add credit, then minerctl resume",
    Kind.FOLLOW_UP_FAILED: _INSTRUCT,
    Kind.NO_PR: _INSTRUCT,
    Kind.PR_STUCK: "approve or rerun its checks",
    Kind.PR_CAN_MERGE: "review and merge it",
    Kind.PR_CLOSED: f"close the issue, or {_INSTRUCT}",
    Kind.ISSUE_CHANGED: "minerctl claim release {item} --force",
    Kind.STALLED: _INSTRUCT,
    Kind.CI_BROKEN: "mend the repository's CI; its PRs then go on by themselves",
    Kind.GITHUB: "minerctl doctor",
    Kind.REPO_UNAVAILABLE: "mend the access to the repository, then minerctl resume",
}


class Need(Record):
    kind: Kind
    repo_full_name: str | None
    identifier: str | None
    detail: str
    since: str
    title: str | None
    url: str | None
    pr_number: int | None
    action: str


def described(tx: Tx, need: NeedRow, api_url: str) -> Need:
    """`api_url` is the daemon's own GitHub."""
    subject = need.subject
    usual_action = _ACTION_AFTER_FAILURES if need.is_failed_item else _ACTIONS[need.kind]
    return Need(
        kind=need.kind,
        repo_full_name=subject.repo or None,
        identifier=subject.identifier or None,
        detail=_detail(tx, need),
        since=timestamp(need.since),
        title=_title(tx, subject),
        url=_page(need, api_url),
        pr_number=need.pr_number,
        action=need.action or usual_action.format(item=_operands(subject, api_url)),
    )


def _detail(tx: Tx, need: NeedRow) -> str:
    """An agent's last words are added only now, since they come after it has parked its item."""
    summary = need.kind is Kind.PARKED and launches.last_summary(tx, Key(*need.subject))
    if summary and summary not in need.detail:
        return f"{need.detail} (the agent said: {summary})"
    return need.detail


def _title(tx: Tx, subject: Subject) -> str | None:
    if (issue := queue_items.issue_of(*subject)) is None:
        return None
    if item := queue_items.find(tx, Key(*subject)):
        return item.title
    record = followed.get(tx, issue.repo, issue.number)
    return record.snapshot.title if record and record.snapshot else None


def _page(need: NeedRow, api_url: str) -> str | None:
    subject = need.subject
    if not subject.repo:
        return None
    home = f"{refs.web_url(subject.url.rstrip('/') or api_url)}/{subject.repo.removesuffix('.git')}"
    if need.pr_number:
        return f"{home}/pull/{need.pr_number}"
    if issue := queue_items.issue_of(*subject):
        return f"{home}/issues/{issue.number}"
    return None if subject.identifier else home


def _operands(subject: Subject, api_url: str) -> str:
    """Name the item as it would be typed in a shell."""
    if issue := queue_items.issue_of(*subject):
        operands = f"{issue.repo}#{issue.number}"
    else:
        operands = shlex.join([subject.repo, subject.identifier])
    if subject.url.rstrip("/").lower() != api_url.lower():
        operands += f" --api-base-url {shlex.quote(subject.url)}"
    return operands
