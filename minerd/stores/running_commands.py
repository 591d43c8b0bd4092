"""The commands that outlive a restore, read from a store of any format."""

from typing import NamedTuple

from minerd.host.processes import any_alive
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import columns_of


class RunningCommand(NamedTuple):
    token: int
    url: str
    repo: str
    item: int | str
    processes: str
    owner: str | None

    def __str__(self) -> str:
        subject = str(self.item).removeprefix("issue:")
        pids = " and ".join(process.split("/")[1] for process in self.processes.split())
        name = f"{self.repo}{'#' if subject.isdecimal() else ' '}{subject}"
        return f"{name}, by process {pids}" + (f" for {self.owner}" if self.owner else "")


def find(tx: Tx) -> list[RunningCommand]:
    """Supervised commands that still run, whether they hold their lease or have had it taken."""
    item = "identifier" if "identifier" in columns_of(tx, "minerd_leases") else "issue_number"
    columns = f"token, api_base_url, repo_full_name, {item}, processes"
    # Format 1 has no `supervised` column, but only a supervised lease names two processes.
    sql = f"SELECT {columns}, owner FROM minerd_leases WHERE processes LIKE '% %'"
    if columns_of(tx, "minerd_ended"):
        sql += f" UNION ALL SELECT {columns}, NULL FROM minerd_ended WHERE NOT given_up"
    return [
        command
        for command in map(RunningCommand._make, tx.execute(sql))
        if any_alive(command.processes)
    ]


def block_items(tx: Tx, commands: list[RunningCommand]) -> None:
    """Keep their items from being served until they have gone."""
    tx.executemany(
        """INSERT OR REPLACE INTO minerd_ended
        VALUES (:token, :url, :repo, :item, :processes, 0, 1)""",
        [command._asdict() for command in commands],
    )
