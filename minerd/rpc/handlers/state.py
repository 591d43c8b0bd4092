"""`state.get` and `state.set`."""

from minerd.rpc.params import InRepo
from minerd.rpc.registry import method
from minerd.settings import Settings
from minerd.stores.opening import Stores
from minerd.stores.records import Record
from minerd.stores.runs import runs
from minerd.stores.runs.runs import RunState


class SetStateParams(InRepo, kw_only=True):
    state: runs.State
    dry_run: bool = False


class CurrentState(Record):
    repo_full_name: str
    state: str | None


@method("state.get")
async def get(stores: Stores, settings: Settings, params: InRepo) -> CurrentState:
    """A repository's run state, or null."""
    repo, url = params.repo_full_name, params.url(settings)
    found = await stores.runs.read(lambda tx: runs.get(tx, repo, url))
    return CurrentState(found.repo_full_name, found.state)


@method("state.set")
async def put(stores: Stores, settings: Settings, params: SetStateParams) -> RunState:
    """Set a repository's run state."""
    repo, url = params.repo_full_name, params.url(settings)
    return await stores.runs.write(lambda tx: runs.put(tx, repo, url, params.state), params.dry_run)
