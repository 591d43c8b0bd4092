"""Short, seeded runs of what `tests/bench/fuzz.py` does at length."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import replies
from tests.support.daemon import request
from tests.support.embedded import embedded
from tests.support.fuzzing import EXTREMES, FUZZED, check_reply, fields_of, plausible

extremes = st.sampled_from(EXTREMES)
anything = st.recursive(
    extremes | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=4,
)


@st.composite
def calls(draw):
    name = draw(st.sampled_from(FUZZED))
    fields = st.sampled_from(fields_of(name) or ["x"])
    params = plausible(name) | draw(st.dictionaries(fields, extremes | anything, max_size=2))
    return {"jsonrpc": "2.0", "method": name, "params": params, "id": draw(st.just(1) | anything)}


messages = calls() | calls() | st.lists(calls() | anything, max_size=3) | anything
lines = messages.map(lambda message: json.dumps(message).encode()) | st.binary(max_size=40)


@pytest.mark.slow
def test_no_line_gets_a_bad_reply_or_harms_the_daemon(daemon):
    raw = daemon.raw()

    @settings(max_examples=400)
    @given(lines)
    def send(line):
        raw.socket.sendall(line + b"\n" + request("ping", "marker") + b"\n")
        while b'"id":"marker"' not in (reply := raw.file.readline()):
            check_reply(reply)

    send()
    assert daemon.stop() == 0


@pytest.mark.anyio
async def test_every_parameter_of_every_method_stands_every_extreme(root):
    """As dry runs, so that each call finds an item in progress and another queued."""
    async with embedded(root) as daemon:
        for identifier in ("issue:1", "issue:2"):
            await daemon.call("queue.add", repoFullName="a/b", identifier=identifier)
        await daemon.call("queue.next", owner="a")
        for method in FUZZED:
            fields = fields_of(method)
            usual = plausible(method) | ({"dryRun": True} if "dryRun" in fields else {})
            assert b'"kind":"invalid_params"' not in await daemon.answer(request(method, **usual))
            for field in set(fields) - {"dryRun"}:
                for value in EXTREMES:
                    line = request(method, **usual | {field: value})
                    check_reply(await daemon.answer(line), line)


def test_a_reply_with_odd_fields_is_refused_or_judged_soundly():
    chance = random.Random(1)
    for reply in replies.seeds() * 50:
        for _ in range(3):
            replies.check_decoding(json.dumps(reply := replies.spoil(reply, chance)).encode())


@pytest.mark.parametrize("seed", range(3))
def test_odd_fields_in_githubs_replies_fail_no_call_and_no_background_task(seed):
    replies.check_spoilt_replies(seed)
