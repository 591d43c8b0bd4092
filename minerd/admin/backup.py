"""Backing up while serving, and restoring while not."""

import sqlite3
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import anyio

from minerctl import MinerdError
from minerd.admin.inspection import open_untouched, verify_whole
from minerd.host.clock import Clock, file_stamp
from minerd.ledger.relay import Relay
from minerd.settings import Settings
from minerd.sqlite import files
from minerd.sqlite.connection import Tx, connect_directly, explain
from minerd.sqlite.rescue import copy_database
from minerd.sqlite.schema import Schema, SchemaError, highest_id, migrate, skip_ids, transaction
from minerd.stores import events, leases
from minerd.stores.opening import SCHEMAS, Stores


def file_in(folder: Path, schema: Schema) -> Path:
    return folder / f"{schema.name}.sqlite3"


def _check_target(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not files.is_writable(nearest):
        raise MinerdError("backup_failed", f"{nearest} is not a writable folder; choose another")
    for schema in SCHEMAS:
        if file_in(folder, schema).exists():
            raise MinerdError(
                "backup_failed",
                f"{file_in(folder, schema)} exists, and is never overwritten; choose a new folder",
            )


async def write(stores: Stores, relay: Relay, folder: Path, dry_run: bool) -> list[Path]:
    targets = [file_in(folder, store.schema) for store in stores]
    try:
        _check_target(folder)
        if not dry_run:
            await relay.try_drain()
            with ExitStack() as stack:
                # With the relay still, each change is in an outbox or the ledger, as after a crash.
                async with relay.lock:
                    for store in stores:
                        await store.look_around()
                    snapshots = [_snapshot(store.path, stack) for store in stores]
                await anyio.to_thread.run_sync(_copy_all, snapshots, folder)
    except (OSError, sqlite3.Error) as error:
        detail = getattr(explain(error, folder), "detail", "")
        raise MinerdError("backup_failed", f"nothing was kept: {detail}") from None
    return targets


def _snapshot(path: Path, stack: ExitStack) -> Tx:
    tx = stack.enter_context(closing(connect_directly(path)))
    tx.execute("BEGIN")
    tx.value("SELECT count(*) FROM sqlite_master")
    return tx


def _copy_all(snapshots: list[Tx], folder: Path) -> None:
    files.make_folder(folder)
    drafts = [Path(f"{file_in(folder, schema)}.{id(snapshots):x}.partial") for schema in SCHEMAS]
    try:
        for snapshot, draft, schema in zip(snapshots, drafts, SCHEMAS, strict=True):
            copy_database(snapshot, draft)
            snapshot.execute("ROLLBACK")
            verify_whole(draft, schema)
        _check_target(folder)
        for draft, schema in zip(drafts, SCHEMAS, strict=True):
            draft.rename(file_in(folder, schema))
        files.sync(folder)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def restore(settings: Settings, folder: Path, clock: Clock, dry_run: bool) -> dict[str, list[str]]:
    """The caller holds the state folder's lock."""
    targets = [settings.store_paths[schema.name].resolve() for schema in SCHEMAS]
    for schema in SCHEMAS:
        try:
            verify_whole(file_in(folder, schema), schema)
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
    if not dry_run:
        drafts = [Path(f"{target}.restoring") for target in targets]
        try:
            _prepare_drafts(folder, drafts, targets, clock)
            for file, destination in moves.items():
                files.make_folder(destination.parent)
                file.rename(destination)
            for draft, target in zip(drafts, targets, strict=True):
                draft.rename(target)
                files.sync(target.parent)
        except (OSError, sqlite3.Error, SchemaError) as error:
            detail = getattr(explain(error, settings.state_dir), "detail", f"the backup {error}")
            raise MinerdError("restore_failed", f"{detail}. No old file was deleted") from None
        finally:
            for draft in drafts:
                draft.unlink(missing_ok=True)
    return {"files": list(map(str, targets)), "movedAside": list(map(str, moves.values()))}


def _highest_given(path: Path, table: str) -> int:
    with suppress(sqlite3.Error), closing(open_untouched(path)) as tx:
        return highest_id(tx, table)
    return 0


def _prepare_drafts(folder: Path, drafts: list[Path], old: list[Path], clock: Clock) -> None:
    with ExitStack() as stack:
        opened = []
        for schema, draft in zip(SCHEMAS, drafts, strict=True):
            files.make_folder(draft.parent)
            with closing(open_untouched(file_in(folder, schema))) as source:
                copy_database(source, draft)
            tx = stack.enter_context(closing(connect_directly(draft, "mode=rw")))
            migrate(tx, schema)
            stack.enter_context(transaction(tx))
            opened.append(tx)
        _, claims, queue, ledger = opened
        # The old files may be unreadable, but no daemon gives out a token a microsecond.
        above = max(clock.now() * 1000, *(_highest_given(path, "minerd_leases") for path in old))
        leases.reissue(claims, above)
        claims.execute(
            "UPDATE minerd_leases SET follows = follows + ?", (leases.reissue(queue, above),)
        )
        # New events get ids beyond any follower's cursor.
        table = events.SCHEMA.table
        skip_ids(ledger, table, _highest_given(old[-1], table))
