"""Putting a backup in place of the stores, while no daemon runs."""

import sqlite3
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from minerctl import MinerdError
from minerd.admin.backup import file_in
from minerd.host import folders
from minerd.host.clock import Clock, file_stamp
from minerd.settings import Settings
from minerd.sqlite import files
from minerd.sqlite.connection import connect_directly, explain
from minerd.sqlite.copying import copy_database
from minerd.sqlite.integrity import damage, open_untouched, verify_file
from minerd.sqlite.schema import SchemaError, highest_id, migrate, skip_ids, transaction
from minerd.stores import running_commands
from minerd.stores.claims import mirrors
from minerd.stores.events import events
from minerd.stores.opening import SCHEMAS
from minerd.stores.running_commands import RunningCommand


def restore(settings: Settings, folder: Path, clock: Clock, dry_run: bool) -> dict[str, list[str]]:
    """The caller must hold the state folder's lock."""
    targets = [settings.store_paths[schema.name].resolve() for schema in SCHEMAS]
    for schema in SCHEMAS:
        try:
            verify_file(file_in(folder, schema), schema)
        except MinerdError as error:
            detail = f"{error.detail}. Nothing was changed; choose another backup"
            raise MinerdError("restore_failed", detail) from None
    aside = f"before-restore-{file_stamp(clock.now())}"
    moves = {
        file: file.parent / aside / file.name
        for target in targets
        for file in (target, *files.companions(target))
        if file.exists()
    }
    running = [_running_commands(path) for path in targets]
    if not dry_run:
        drafts = [Path(f"{target}.restoring") for target in targets]
        try:
            _prepare_drafts(folder, drafts, targets, running, clock)
            for file, destination in moves.items():
                folders.make_folder(destination.parent)
                file.rename(destination)
            for draft, target in zip(drafts, targets, strict=True):
                draft.rename(target)
                folders.sync(target.parent)
        except (OSError, sqlite3.Error, SchemaError) as error:
            detail = getattr(explain(error, settings.state_dir), "detail", f"the backup {error}")
            raise MinerdError("restore_failed", f"{detail}. No old file was deleted") from None
        finally:
            for draft in drafts:
                draft.unlink(missing_ok=True)
    in_backup = [_running_commands(file_in(folder, schema)) for schema in SCHEMAS]
    # One command may hold both an item and its claim, so the commands are keyed by process.
    commands = {
        command.processes: str(command) for found in (*in_backup, *running) for command in found
    }
    return {
        "files": list(map(str, targets)),
        "movedAside": list(map(str, moves.values())),
        "stillRunning": sorted(commands.values()),
    }


def _running_commands(path: Path) -> list[RunningCommand]:
    with suppress(sqlite3.Error), closing(open_untouched(path)) as tx:
        return running_commands.find(tx)
    return []


def _highest_given(path: Path, table: str) -> int:
    with suppress(sqlite3.Error), closing(open_untouched(path)) as tx:
        return highest_id(tx, table)
    return 0


def _prepare_drafts(
    folder: Path,
    drafts: list[Path],
    old: list[Path],
    running: list[list[RunningCommand]],
    clock: Clock,
) -> None:
    with ExitStack() as stack:
        opened = []
        for schema, draft in zip(SCHEMAS, drafts, strict=True):
            folders.make_folder(draft.parent)
            with closing(open_untouched(file_in(folder, schema))) as source:
                copy_database(source, draft)
            tx = stack.enter_context(closing(connect_directly(draft, "mode=rw")))
            migrate(tx, schema)
            stack.enter_context(transaction(tx))
            opened.append(tx)
        _, claims, queue, event_ledger = opened
        # The old files may be unreadable. No daemon gives out a million tokens or ids a second,
        # so the time in microseconds is above any that it gave.
        beyond_any = clock.now() * 1000
        above = max(beyond_any, *(_highest_given(path, "minerd_leases") for path in old))
        mirrors.reissue(claims, queue, above)
        for tx, found in zip(opened, running, strict=True):
            if found:
                running_commands.block_items(tx, found)
        # New events get ids beyond any follower's cursor.
        table = events.SCHEMA.table
        last = _highest_given(old[-1], table)
        trusted = last >= highest_id(event_ledger, table) and _is_sound(old[-1])
        skip_ids(event_ledger, table, last if trusted else max(last, beyond_any))


def _is_sound(path: Path) -> bool:
    with suppress(sqlite3.Error), closing(open_untouched(path)) as tx:
        return files.size(path) > 0 and damage(tx) is None
    return False
