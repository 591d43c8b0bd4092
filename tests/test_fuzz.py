import json

from hypothesis import given, settings
from hypothesis import strategies as st

from minerd.rpc.handlers import METHODS
from tests.support.daemon import request
from tests.support.fuzzing import PLAUSIBLE, check_reply

extremes = st.sampled_from([0, -1, 2**31, 2**63, 2**64, 1e308, 1e-9, "", " ", "\0", "\ud800", "/"])
anything = st.recursive(
    extremes | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=4,
)


@st.composite
def calls(draw):
    # A backup would write wherever it was told to, and a wait would only wait.
    name = draw(st.sampled_from(sorted(set(METHODS) - {"backup"})))
    fields = sorted(set(METHODS[name].params.__struct_encode_fields__) - {"waitSeconds"}) or ["x"]
    params = {field: PLAUSIBLE[field] for field in fields if field in PLAUSIBLE}
    params |= draw(st.dictionaries(st.sampled_from(fields), extremes | anything, max_size=2))
    return {"jsonrpc": "2.0", "method": name, "params": params, "id": draw(st.just(1) | anything)}


messages = calls() | calls() | st.lists(calls() | anything, max_size=3) | anything
lines = messages.map(lambda message: json.dumps(message).encode()) | st.binary(max_size=40)


def test_no_line_gets_a_bad_reply_or_harms_the_daemon(daemon):
    raw = daemon.raw()

    @settings(max_examples=700)
    @given(lines)
    def send(line):
        raw.socket.sendall(line + b"\n" + request("ping", "marker") + b"\n")
        while b'"id":"marker"' not in (reply := raw.file.readline()):
            check_reply(reply)

    send()
    assert daemon.stop() == 0
