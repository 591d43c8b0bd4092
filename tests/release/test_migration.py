"""The released stores reach today's format whole, wherever the migration is killed."""

import os
import shutil
import signal
from contextlib import closing
from itertools import count

import pytest

from minerd.admin.backup import file_in
from minerd.sqlite.connection import connect_directly
from minerd.sqlite.schema import migrate, own_version
from minerd.stores.opening import SCHEMAS
from tests.release import pinned

each_store = pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.name)


def opened(path):
    tx = connect_directly(path, "mode=rw")
    tx.execute("PRAGMA synchronous = OFF")
    tx.create_function("strftime", 2, lambda *_: "1")  # Some columns take the migration's time.
    return closing(tx)


def layout(tx):
    return dict(tx.execute("SELECT name, sql FROM sqlite_master WHERE name GLOB 'minerd_*'"))


def dump(path):
    with opened(path) as tx:
        tables = tx.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = {name: set(tx.execute(f"SELECT * FROM {name}")) for (name,) in tables}
        return layout(tx), rows


def is_killed_while_migrating(path, schema, statement):
    """Migrate in a process that dies before this statement, with its changes so far in the WAL."""
    if not (child := os.fork()):
        try:
            steps = count()

            def step(sql):
                if not sql.startswith("--") and next(steps) == statement:
                    os.kill(os.getpid(), signal.SIGKILL)

            with opened(path) as tx:
                tx.execute("PRAGMA cache_size = 1")
                tx.set_trace_callback(step)
                migrate(tx, schema)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def migrated(path, schema):
    with opened(path) as tx:
        migrate(tx, schema)
        assert own_version(tx) == len(schema.side_tables)
    return dump(path)


@each_store
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_each_statement_leaves_the_released_file_or_the_new_one(root, schema):
    released = file_in(pinned.FOLDER / "stores", schema)
    before = dump(whole := shutil.copy(released, root / "whole"))
    after = migrated(whole, schema)
    assert after[1][schema.table] == before[1][schema.table]
    for statement in count():
        path = shutil.copy(released, root / str(statement))
        if not is_killed_while_migrating(path, schema, statement):
            break
        assert dump(path) == before, statement
        if statement % 10 == 0:  # Having shown that it is the same file, this need only be sampled.
            assert migrated(path, schema) == after, statement
    assert dump(path) == after
    assert statement > len(schema.side_tables[-1])


@each_store
def test_a_migrated_file_is_laid_out_as_a_new_one(root, schema):
    (root / "new").touch()
    old = shutil.copy(file_in(pinned.FOLDER / "stores", schema), root / "old")
    assert migrated(old, schema)[0] == migrated(root / "new", schema)[0]
