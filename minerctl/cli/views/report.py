"""`report`, and the wording of an attempt's usage."""

import os
from collections.abc import Iterator

from minerctl.cli.views.table import Minor, Table, height, terminal_size, wrapped
from minerctl.cli.views.words import age, counted, item_name, span
from minerctl.wire import Json

_KEPT_ON_A_TERMINAL = 4
_OTHER_LINES = 5
"""The command, the table's headings, a line on what was left out, a blank line and the prompt."""


def tokens(usage: Json | None) -> str | None:
    """Count as `--max-tokens` does: the input that was not cached, and the output."""
    if not usage or (usage["inputTokens"] is None and usage["outputTokens"] is None):
        return None
    count = (usage["inputTokens"] or 0) + (usage["outputTokens"] or 0)
    if count >= 999_500:
        return f"{count / 1e6:.1f}M"
    return f"{count / 1e3:.0f}k" if count >= 10_000 else str(count)


def cost(usage: Json | None) -> str | None:
    return None if not usage or usage["costUsd"] is None else f"${usage['costUsd']:,.2f}"


def usage_phrases(usage: Json | None) -> list[str]:
    count = tokens(usage)
    return [phrase for phrase in (count and f"{count} tokens", cost(usage)) if phrase]


def _table(issues: list[Json], has_cost: bool) -> list[str]:
    """If no agent has reported a cost, the tokens stand in its place."""
    usage = (Minor("TOKENS"), "COST") if has_cost else ("TOKENS",)
    table = Table("ISSUE", "PR", "NEXT", "TRIES", Minor("TIME"), *usage, "TITLE")
    return table.lines(_row(issue, has_cost) for issue in issues)


def _row(issue: Json, has_cost: bool) -> tuple[object, ...]:
    pull = issue["prNumber"] and f"#{issue['prNumber']}"
    is_merged = issue["prState"] == "merged" and issue["nextMove"] in (None, "none")
    return (
        item_name(issue),
        pull,
        "merged" if is_merged else issue["nextMove"] or issue["lastResult"],
        issue["attempts"],
        span(issue["agentSeconds"]),
        tokens(issue["usage"]),
        *([cost(issue["usage"])] if has_cost else []),
        issue["title"] or "",
    )


def _total_usage(result: Json) -> list[str]:
    usage, unknown = result["totals"]["usage"], result["totals"].get("attemptsWithoutUsage")
    phrases = usage_phrases(usage)
    unpriced = any(issue["usage"] and not cost(issue["usage"]) for issue in result["issues"])
    if cost(usage) and (unknown or unpriced):
        phrases[-1] = f"at least {phrases[-1]}"
    return [*phrases, f"{counted(unknown, 'attempt')} with no figure"] if unknown else phrases


def _kept(issues: list[Json]) -> list[str]:
    """Name the workspaces that are still there, and hold what an attempt left behind."""
    lines = [
        f"kept for {item_name(issue)}, with {issue['leftBehind']}: {issue['workspace']}"
        for issue in issues
        if issue.get("leftBehind") and os.path.isdir(issue["workspace"] or "")
    ]
    if terminal_size() and (more := len(lines) - _KEPT_ON_A_TERMINAL) > 0:
        lines[-more:] = [f"{more} more kept; `minerctl report | less` lists them"]
    return lines


def report(result: Json, params: Json) -> Iterator[str]:
    totals, stretch = result["totals"], f"in the last {age(result['since'])}"
    if not totals["issues"]:
        yield f"no attempts or pull requests {stretch}"
        return
    facts = (
        f"{counted(totals['attempts'], 'attempt')} on {counted(totals['issues'], 'issue')}",
        f"{counted(totals['prsOpened'], 'PR')} opened",
        f"{totals['prsMerged']} merged",
        f"{span(totals['agentSeconds'])} of agent time",
        *_total_usage(result),
    )
    summary, issues = wrapped(f"{stretch}: {', '.join(facts)}", "  "), result["issues"]
    summary += _kept(issues)
    if size := terminal_size():
        issues = issues[: max(size.lines - height(summary, size.columns) - _OTHER_LINES, 1)]
    yield from _table(issues, has_cost=cost(totals["usage"]) is not None)
    if left_out := totals["issues"] - len(issues):
        advice = "`minerctl report | less` lists them" if size else "narrow it with --repo or --ago"
        yield f"{left_out} more, none of them costlier; {advice}"
    yield from ("", *summary)
