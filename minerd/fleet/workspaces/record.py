"""What minerd knows of a workspace. It is stored beside the checkout, out of a sandbox's reach."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from minerctl.wire import Json
from minerd.fleet.workspaces.checkout import Stamps
from minerd.fleet.workspaces.git import sidecar


@dataclass
class Record:
    item: Json = field(default_factory=dict)
    daemon: str = ""
    """The socket of the daemon whose fleet used the workspace last."""
    finished_prs: int | None = None
    """How many of the issue's PRs had ended when its branch was chosen. None means no branch."""
    branch: str = ""
    remote: str = "origin"
    remote_branch: str = ""
    setup_command: str = ""
    setup_files: Stamps | None = None
    """The files that the setup left changed. None means that it has not yet passed."""
    tool_files: Stamps = field(default_factory=dict)
    """The files that any tool left changed. They are nobody's work while they stay so."""
    has_moved_since_setup: bool = False
    published: list[str] = field(default_factory=list)
    """Commits that GitHub has had, although their branches may be gone or rewritten by now."""
    switching_to: tuple[str, str] | None = None
    """The branch and the commit of a move that may not have finished."""
    is_updating_submodules: bool = False
    """Only release 0.3.0 sets this, since it cloned submodules in place."""
    was_announced: bool = False
    """Whether a fleet has said that the workspace is kept, since its last attempt."""

    @classmethod
    def read(cls, file: Path | None) -> "Record":
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(file.read_bytes())) if file else cls()
        return cls()

    def save(self, checkout: Path) -> None:
        draft = sidecar(checkout, "new")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(sidecar(checkout, "json"))
