"""`state.get` and `state.set`."""

from minerd.rpc.params import InRepo
from minerd.rpc.registry import method
from minerd.settings import Settings
from minerd.stores.records import Record
from minerd.stores.runs import runs
from minerd.stores.runs.runs import RunState, RunStates


class SetStateParams(InRepo, kw_only=True):
    state: runs.State
    dry_run: bool = False


class CurrentState(Record):
    repo_full_name: str
    state: str | None


@method("state.get")
async def get(states: RunStates, settings: Settings, params: InRepo) -> CurrentState:
    """A repository's run state, or null."""
    found = await states.get(params.repo_full_name, params.url(settings))
    return CurrentState(found.repo_full_name, found.state)


@method("state.set")
async def put(states: RunStates, settings: Settings, params: SetStateParams) -> RunState:
    """Set a repository's run state."""
    url = params.url(settings)
    return await states.put(params.repo_full_name, url, params.state, params.dry_run)
