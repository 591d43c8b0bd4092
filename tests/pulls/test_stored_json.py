"""The JSON that release 0.2.0 stored must decode whole, whatever its fields are called now."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from minerd.github.fetch import PollCache
from minerd.github.quota import _Saved
from minerd.github.rules import CachedRules
from minerd.stores.events.facts import Facts
from minerd.stores.queue.followed import Followed
from minerd.stores.queue.tracking_schema import UPGRADE_RECORDS

# That release's own structs wrote this file, with no field left at its default.
STORED = json.loads(Path(__file__).with_name("stored_by_0.2.0.json").read_text())
SHAPES = {
    "facts": Facts,
    "poll cache": PollCache,
    "rules": CachedRules,
    "quota": _Saved,
}


def without_additions(encoded, stored):
    """Drop the fields that have been added since that release."""
    if isinstance(stored, dict):
        return {key: without_additions(encoded[key], stored[key]) for key in stored}
    if isinstance(stored, list):
        return [without_additions(*pair) for pair in zip(encoded, stored, strict=True)]
    return encoded


@pytest.mark.parametrize("name", SHAPES)
def test_no_stored_field_is_lost(name):
    decoded = msgspec.json.decode(json.dumps(STORED[name]), type=SHAPES[name])
    assert without_additions(json.loads(msgspec.json.encode(decoded)), STORED[name]) == STORED[name]


FLAGS = ("reopened", "removed", "gave_up", "requeued", "round", "finished_at", "was_queued")
STATES = ("reopened", "removed", "gave_up", "requested", "round", "delivered", "queued", "unqueued")


def upgraded(record):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE minerd_followed AS SELECT ? AS record", [json.dumps(record)])
        database.execute(UPGRADE_RECORDS)
        ((text,),) = database.execute("SELECT record FROM minerd_followed")
    return msgspec.json.decode(text, type=Followed)


def test_a_followed_issue_keeps_its_rounds_and_its_flags_become_a_state():
    stored = STORED["followed"]
    record = upgraded(stored)
    assert abs(record.heard_from / 1000 - time.time()) < 60
    kept = {key: value for key, value in stored.items() if key == "round" or key not in FLAGS}
    for key in ("round", "last_round"):  # `heard_from` has replaced a round's start.
        kept[key] = {name: value for name, value in kept[key].items() if name != "started_at"}
    assert without_additions(json.loads(msgspec.json.encode(record)), kept) == kept

    automatic = stored | {"round": stored["round"] | {"by_hand": False}}
    for count, state in enumerate(STATES):
        left = {key: value for key, value in automatic.items() if key not in FLAGS[:count]}
        assert upgraded(left).state == state
    assert upgraded(stored | {"seen": {"state": "deleted"}}).state == "ended"
