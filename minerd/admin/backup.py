"""Backing up while serving."""

import sqlite3
from contextlib import ExitStack
from pathlib import Path

import anyio

from minerctl import MinerdError
from minerd.host import folders
from minerd.leasing.coordinator import Coordinator
from minerd.ledger.relay import Relay
from minerd.sqlite.connection import Tx, explain
from minerd.sqlite.copying import copy_database, snapshot
from minerd.sqlite.integrity import verify_file
from minerd.sqlite.schema import Schema
from minerd.stores.opening import SCHEMAS, Stores


def file_in(folder: Path, schema: Schema) -> Path:
    return folder / f"{schema.name}.sqlite3"


def _check_target(folder: Path) -> None:
    nearest = folders.nearest_existing(folder)
    if not nearest.is_dir() or not folders.is_writable(nearest):
        raise MinerdError("backup_failed", f"{nearest} is not a writable folder; choose another")
    for schema in SCHEMAS:
        if file_in(folder, schema).exists():
            raise MinerdError(
                "backup_failed",
                f"{file_in(folder, schema)} exists, and is never overwritten; choose a new folder",
            )


async def write(
    stores: Stores, relay: Relay, coordinator: Coordinator, folder: Path, dry_run: bool
) -> list[Path]:
    targets = [file_in(folder, store.schema) for store in stores]
    try:
        _check_target(folder)
        if not dry_run:
            await relay.try_drain()
            with ExitStack() as stack:
                # With the relay stopped, each change is in an outbox or the event ledger.
                async with relay.lock:
                    for store in stores:
                        await store.check_external_changes()
                    # No item may be taken, and no issue claimed, between two of the snapshots.
                    async with coordinator.lock:
                        snapshots = await anyio.to_thread.run_sync(_snapshot_all, stores, stack)
                await anyio.to_thread.run_sync(_copy_all, snapshots, folder)
    except (OSError, sqlite3.Error) as error:
        detail = getattr(explain(error, folder), "detail", "")
        raise MinerdError("backup_failed", f"nothing was kept: {detail}") from None
    return targets


def _snapshot_all(stores: Stores, stack: ExitStack) -> list[Tx]:
    return [stack.enter_context(snapshot(store.path)) for store in stores]


def _copy_all(snapshots: list[Tx], folder: Path) -> None:
    folders.make_folder(folder)
    drafts = [Path(f"{file_in(folder, schema)}.{id(snapshots):x}.partial") for schema in SCHEMAS]
    try:
        for source, draft, schema in zip(snapshots, drafts, SCHEMAS, strict=True):
            copy_database(source, draft)
            source.close()  # An open snapshot holds back its store's checkpoints.
            verify_file(draft, schema)
        _check_target(folder)
        for draft, schema in zip(drafts, SCHEMAS, strict=True):
            draft.rename(file_in(folder, schema))
        folders.sync(folder)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
