"""`state.get` and `state.set`."""

from minerd.app import App
from minerd.rpc.params import InRepo
from minerd.rpc.registry import method
from minerd.stores import runs
from minerd.stores.records import Record
from minerd.stores.runs import RunState
from minerd.tasks.caller import Caller


class SetStateParams(InRepo, kw_only=True):
    state: runs.State
    dry_run: bool = False


class CurrentState(Record):
    repo_full_name: str
    state: str | None


@method("state.get")
async def get(core: App, caller: Caller, params: InRepo) -> CurrentState:
    """A repository's run state, or null."""
    url = core.api_url(params.api_base_url)
    found = await core.stores.runs.read(lambda tx: runs.get(tx, params.repo_full_name, url))
    return CurrentState(found.repo_full_name, found.state)


@method("state.set")
async def put(core: App, caller: Caller, params: SetStateParams) -> RunState:
    """Set a repository's run state."""
    url = core.api_url(params.api_base_url)
    return await core.stores.runs.write(
        lambda tx: runs.put(tx, params.repo_full_name, url, params.state), params.dry_run
    )
