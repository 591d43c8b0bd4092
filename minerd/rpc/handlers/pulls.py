"""`poll`, `watch.add` and `watch.remove`."""

from minerd.pulls.manual_poll import ManualPolls, Poll
from minerd.pulls.watchlist import Rows, WatchList
from minerd.rpc.params import AnyRepo, InRepo, Name, Number, Seconds
from minerd.rpc.registry import method
from minerd.stores.events.watches import Pr
from minerd.tasks.caller import Caller


class OnPull(InRepo, kw_only=True):
    pr_number: Number


class PollParams(OnPull, kw_only=True):
    branch: Name | None = None
    wait_seconds: Seconds = 0
    dry_run: bool = False


class UnwatchParams(AnyRepo, kw_only=True):
    pr_number: Number | None = None
    prs: list[OnPull] | None = None
    mine: bool = False
    all: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.repo_full_name is None) != (self.pr_number is None):
            raise ValueError("repoFullName, prNumber: give both or neither")
        if not (self.named() or self.mine or self.all):
            raise ValueError("prs: name a pull request, or give mine or all")

    def named(self) -> list[Pr]:
        listed = [Pr(pull.repo_full_name, pull.pr_number) for pull in self.prs or []]
        if self.repo_full_name is not None and self.pr_number is not None:
            listed.append(Pr(self.repo_full_name, self.pr_number))
        return listed


class WatchParams(UnwatchParams, kw_only=True):
    issue_number: Number | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.issue_number is not None and (len(self.named()) != 1 or self.mine or self.all):
            raise ValueError("issueNumber: it links one pull request; watch the others separately")


@method("poll")
async def poll(manual_polls: ManualPolls, caller: Caller, params: PollParams) -> Poll:
    """Ask GitHub about a pull request now, and record the verdict."""
    pr = Pr(params.repo_full_name, params.pr_number)
    return await manual_polls.poll(
        caller, pr, params.api_base_url, params.branch, params.wait_seconds, params.dry_run
    )


@method("watch.add")
async def watch(watch_list: WatchList, caller: Caller, params: WatchParams) -> Rows:
    """Keep polling pull requests until they are merged or closed."""
    return await watch_list.add(
        caller,
        params.named(),
        params.api_base_url,
        params.issue_number,
        params.mine,
        params.all,
        params.dry_run,
    )


@method("watch.remove")
async def unwatch(watch_list: WatchList, params: UnwatchParams) -> Rows:
    """Stop polling pull requests. Gives the rows of those that were watched."""
    return await watch_list.remove(params.named(), params.mine, params.all, params.dry_run)
