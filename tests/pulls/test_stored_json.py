"""The JSON that release 0.2.0 stored must decode whole, whatever its fields are called now."""

import json
from pathlib import Path

import msgspec
import pytest

from minerd.github.fetch import PollCache
from minerd.github.quota import _Saved
from minerd.github.rules import CachedRules
from minerd.stores.events.facts import Facts
from minerd.stores.queue.followed import Followed

# That release's own structs wrote this file, with no field left at its default.
STORED = json.loads(Path(__file__).with_name("stored_by_0.2.0.json").read_text())
SHAPES = {
    "facts": Facts,
    "poll cache": PollCache,
    "rules": CachedRules,
    "quota": _Saved,
    "followed": Followed,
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
