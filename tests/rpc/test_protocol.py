import json
import os
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from minerd.rpc import limits
from tests.support import legacy
from tests.support.daemon import EVENTS, QUEUE, REPO, refused, request
from tests.support.embedded import embedded
from tests.support.processes import memory_mib
from tests.support.waiting import until


def call(method="ping", **more):
    return {"jsonrpc": "2.0", "method": method, **more}


def gist(reply):
    if isinstance(reply, list):
        return [gist(member) for member in reply]
    assert reply["jsonrpc"] == "2.0"
    assert ("result" in reply) != ("error" in reply)
    return reply["id"], reply.get("error", {}).get("code")


# The kinds of example in the JSON-RPC 2.0 specification, with our methods.
EXAMPLES = [
    (call("state.get", params={"repoFullName": REPO}, id=3), (3, None)),
    (call("state.get", params=[REPO], id=1), (1, -32602)),
    (call(params={}), None),
    (call("foobar"), None),
    (call("foobar", id="1"), ("1", -32601)),
    ('{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]', (None, -32700)),
    (call(1, params="bar"), (None, -32600)),
    (
        '[{"jsonrpc": "2.0", "method": "ping", "id": "1"}, {"jsonrpc": "2.0", "method"]',
        (None, -32700),
    ),
    ([], (None, -32600)),
    ([1], [(None, -32600)]),
    ([1, 2, 3], [(None, -32600)] * 3),
    (
        [call(id="1"), call(), {"foo": "boo"}, call("foo.get", id="5"), call(id="9")],
        [("1", None), (None, -32600), ("5", -32601), ("9", None)],
    ),
    ([call(), call()], None),
    (call(id=None), (None, None)),
    (call(id=2**70), (2**70, None)),
    (call(id=True), (None, -32600)),
    ({"method": "ping", "id": 1}, (1, -32600)),
    ('{"jsonrpc": "2.0", "method": "ping", "id": NaN}', (None, -32700)),
    (b'"\xff\xfe"', (None, -32700)),
    ("  ", None),
]


def test_the_specifications_examples(daemon):
    raw = daemon.raw()
    for message, expected in EXAMPLES:
        line = message if isinstance(message, str | bytes) else json.dumps(message)
        if expected is None:
            line, expected = f"{line}\n{json.dumps(call(id='next'))}", ("next", None)
        assert gist(raw.say(line)) == expected, message


def test_a_batch_runs_in_order(daemon):
    issue = {"repoFullName": REPO, "issueNumber": 1}
    batch = [call(m, params=issue, id=n) for n, m in enumerate(["claim", "claim.release"] * 20)]
    assert gist(daemon.raw().say(json.dumps(batch))) == [(n, None) for n in range(40)]


@pytest.mark.anyio
async def test_errors_have_a_code_a_kind_and_name_the_parameter(root):
    async def error_of(method, **params):
        return json.loads(await daemon.answer(request(method, **params)))["error"]

    good = {"repoFullName": REPO, "issueNumber": 1}
    bad = {"ttlSeconds": -1, "colour": 1, "repoFullName": "a", "apiBaseUrl": "x"}
    async with embedded(root) as daemon:
        for name, value in bad.items():
            error = await error_of("claim", **good | {name: value})
            assert (error["code"], error["data"]["kind"]) == (-32602, "invalid_params")
            assert name in error["message"]
        error = await error_of("claim.list", status="taken")
        assert error["message"].endswith("use one of active, released, expired")
        error = await error_of("no.such")
        assert (error["code"], error["data"]["kind"]) == (-32601, "method_not_found")
        error = await error_of("claim.release", **good)
        assert not -32768 <= error["code"] <= -32000
        assert error["message"].startswith(f"{error['data']['kind']}: ")


def test_no_exception_text_reaches_a_client(unstarted):
    daemon = unstarted.start(fault="fail_in_claim")
    reply = daemon.raw().send("claim", repoFullName=REPO, issueNumber=1).read()
    assert reply["error"]["code"] == -32603
    assert "secret" not in json.dumps(reply)
    assert "secret" in daemon.log
    assert daemon.claims() == []


def test_each_limit_is_refused_by_name_and_the_connection_goes_on(daemon):
    raw = daemon.raw()

    def nested(depth):
        return request("events.append", type="x", payload={"a": "@"}).replace(
            b'"@"', b"[" * (depth - 3) + b'"[[["' + b"]" * (depth - 3)
        )

    for accepted, too_much, name in (
        (request("ping").ljust(2**20), request("ping").ljust(2**20 + 1), "1 MiB"),
        (request("ping"), b"x" * (5 * 2**20), "1 MiB"),
        (json.dumps([call(id=1)] * 1000), json.dumps([call(id=1)] * 1001), "1,000"),
        (nested(64), nested(65), "64"),
        (request("ping"), b"[" * 500_000, "64"),
    ):
        assert name in raw.say(too_much)["error"]["message"]
        assert "error" not in raw.say(accepted)
    assert daemon.on("claim", 1, note="x" * 65536)["acquired"]
    with refused("invalid_params", "64 KiB"):
        daemon.on("claim", 2, note="\u00e9" * 32769)


@pytest.fixture
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))


def test_the_connection_after_1024_is_told_why(daemon, many_descriptors):
    connections = [daemon.raw() for _ in range(limits.CONNECTIONS)]
    assert connections[-1].send("ping").read()["result"]
    assert "1,024" in daemon.fails("ping")
    connections[0].close()
    until(lambda: daemon.ctl("ping").returncode == 0)


def test_waiting_calls_are_limited(daemon):
    raw = daemon.raw()
    for number in range(limits.WAITS_PER_CONNECTION + 1):
        raw.send("events.read", number, waitSeconds=600)
    assert "waiting calls are limited" in raw.read()["error"]["message"]


def test_clients_that_hang_up_or_stall_harm_nobody(daemon):
    stalled = daemon.raw()
    stalled.socket.sendall(b'{"jsonrpc": "2.0", "meth')
    for number in range(1, 50):
        daemon.raw().send("claim", repoFullName=REPO, issueNumber=number).close()
        daemon.raw().close()
    until(lambda: len(daemon.claims()) == 49)
    unended = daemon.raw()
    unended.socket.sendall(request("ping"))
    unended.socket.shutdown(socket.SHUT_WR)
    assert unended.read()["result"]
    assert daemon.stop() == 0


@pytest.mark.slow
def test_clients_that_never_read_or_never_finish_cannot_grow_the_daemon(daemon):
    legacy.insert(daemon, EVENTS, [legacy.event(text="x" * 60_000)] * 20)
    before = memory_mib(daemon.process.pid, "VmHWM")
    greedy = [json.dumps([call("events.read", id=1)] * 1000).encode(), request("events.read")]
    floods = [greedy[0] + b"\n"] * 20 + [(greedy[1] + b"\n") * 500] * 150
    bloated = request("events.read", after=20, waitSeconds=600)[:-1] + b', "x": [%b[]]}\n'
    floods += [bloated % (b"[]," * 300_000)] * 10 + [b"x" * 1_000_000] * 150
    for flood in floods:
        flooder = daemon.raw().socket
        flooder.settimeout(0.02)
        with suppress(ConnectionError, TimeoutError):
            flooder.sendall(flood)
    until(lambda: daemon.metric('minerd_rpc_calls_total{method="events.read",outcome="ok"}') > 150)
    assert daemon.on("claim", 1)["acquired"]
    assert memory_mib(daemon.process.pid, "VmHWM") - before < 100
    until(lambda: "dropped process" in daemon.log)


@pytest.mark.slow
def test_clients_with_large_requests_are_served_even_behind_stalled_ones(daemon):
    stalled = [daemon.raw() for _ in range(limits.LARGE_REQUESTS)]
    for raw in stalled:
        raw.socket.sendall(b"x" * 500_000)
    payload = {"text": "x" * 900 * 1024}

    def append(client):
        return client.call("events.append", type="large", payload=payload, dryRun=True)["outcome"]

    before = memory_mib(daemon.process.pid, "VmHWM")
    with ThreadPoolExecutor(120) as pool:
        replies = pool.map(append, [daemon.client(timeout=90) for _ in range(120)])
        assert daemon.on("claim", 1)["acquired"]
        assert list(replies) == ["dry_run"] * 120
    assert memory_mib(daemon.process.pid, "VmHWM") - before < 100
    assert 0 < daemon.log.count("dropped process") <= len(stalled)


def test_a_wait_ends_when_a_client_that_had_finished_sending_hangs_up(daemon):
    def waiters():
        return daemon.metric(f'minerd_waiters{{store="{QUEUE}"}}')

    raw = daemon.raw().send("queue.next", owner="a", waitSeconds=600)
    raw.socket.shutdown(socket.SHUT_WR)
    until(lambda: waiters() == 1)
    raw.close()
    until(lambda: waiters() == 0)


def test_a_batchs_reply_is_bounded(daemon):
    legacy.insert(daemon, EVENTS, [legacy.event(text="x" * 600_000)])
    replies = daemon.raw().say(json.dumps([call("events.read", id=n) for n in range(20)]))
    assert "result" in replies[0]
    assert "was not run" in replies[-1]["error"]["message"]


def test_another_user_is_turned_away_even_if_the_mode_lets_them_in(daemon):
    if os.geteuid() != 0:
        pytest.skip("acting as another user takes root")
    for path in (daemon.root, daemon.state, daemon.socket):
        path.chmod(0o777)
    os.seteuid(65534)
    try:
        raw = daemon.raw()
    finally:
        os.seteuid(0)
    assert raw.read()["error"]["data"]["kind"] == "permission_denied"


def test_discover_describes_the_types_that_validate(daemon):
    document = daemon.call("rpc.discover")
    methods = {method["name"]: method for method in document["methods"]}
    params = {param["name"]: param for param in methods["claim"]["params"]}
    assert [name for name, param in params.items() if param["required"]] == [
        *("repoFullName", "issueNumber")
    ]
    assert params["issueNumber"]["schema"]["maximum"] == 2**31 - 1
    for name in json.dumps(document).split("#/components/schemas/")[1:]:
        assert name.partition('"')[0] in document["components"]["schemas"]
