"""Programs that were written against a release go on working."""

import pytest

from tests.release import pinned
from tests.release.conversation import converse
from tests.release.pinned import differences


@pytest.fixture(params=pinned.RELEASES)
def release(request):
    return request.param


@pytest.fixture
def interface(release):
    return pinned.load("interface", release)


def _choices(schema, document):
    """A schema as the list of the plain ones that it allows."""
    if "$ref" in schema:
        return _choices(document["components"]["schemas"][schema["$ref"].split("/")[-1]], document)
    if "anyOf" in schema:
        return [plain for one in schema["anyOf"] for plain in _choices(one, document)]
    return [{"type": "string", **schema} if "enum" in schema else schema]


def _breaks(old, new, documents, place, sent):
    """What a released program may have `sent`, or relied on reading, that is no longer so."""
    olds, news = _choices(old, documents[0]), _choices(new, documents[1])
    if not sent and {} not in olds:
        for kind in {one.get("type") for one in news} - {one.get("type") for one in olds}:
            yield f"{place} may now be {kind}"
    for was in olds:
        now = next((one for one in news if one.get("type") == was.get("type")), None)
        if now is None:
            if sent or was.get("type") != "null":
                yield f"{place} is no longer {was.get('type')}"
            continue
        for key, schema in was.get("properties", {}).items():
            if key in now.get("properties", {}):
                inner = now["properties"][key]
                yield from _breaks(schema, inner, documents, f"{place}.{key}", sent)
            else:
                yield f"{place}.{key} has gone"
        if "items" in was:
            yield from _breaks(was["items"], now.get("items", {}), documents, f"{place}[]", sent)
        if sent:
            yield from (f"{place} has a narrower {key}" for key in _narrowed(was, now))


def _narrowed(was, now):
    tests = {
        "enum": lambda old, new: set(old) <= set(new),
        "required": lambda old, new: set(old) >= set(new),
        **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength"), lambda old, new: old >= new),
        **dict.fromkeys(("maximum", "maxLength", "maxItems"), lambda old, new: old <= new),
        "default": lambda old, new: old == new,
    }
    return [k for k, kept in tests.items() if k in now and not (k in was and kept(was[k], now[k]))]


def _as_object(method):
    return {
        "type": "object",
        "properties": {param["name"]: param["schema"] for param in method["params"]},
        "required": [param["name"] for param in method["params"] if param["required"]],
    }


def protocol_breaks(*documents):
    methods = {method["name"]: method for method in documents[1]["methods"]}
    for old in documents[0]["methods"]:
        name, new = old["name"], methods[old["name"]]
        yield from _breaks(_as_object(old), _as_object(new), documents, name, sent=True)
        results = old["result"]["schema"], new["result"]["schema"]
        yield from _breaks(*results, documents, f"{name} result", sent=False)


def test_every_released_method_parameter_key_and_metric_is_there(daemon, release, interface):
    assert not list(protocol_breaks(pinned.load("openrpc", release), daemon.call("rpc.discover")))
    text = daemon.call("metrics")["text"]
    assert not [metric for metric in interface["metrics"] if f"# TYPE {metric}\n" not in text]


def test_a_break_of_the_protocol_would_be_seen(release):
    broken = pinned.load("openrpc", release)
    del broken["components"]["schemas"]["Entry"]["properties"]["parked"]
    claim = next(method for method in broken["methods"] if method["name"] == "claim")
    claim["params"] = [p | {"required": True} for p in claim["params"] if p["name"] != "note"]
    assert set(protocol_breaks(pinned.load("openrpc", release), broken)) >= {
        "claim.note has gone",
        "claim has a narrower required",
        "queue.list result.entries[].parked has gone",
    }


@pytest.mark.slow
@pytest.mark.parametrize("form", ["text", "json"])
def test_commands_print_to_a_pipe_and_exit_as_released(daemon, github, release, interface, form):
    assert not list(differences(interface[form], converse(release, daemon, github, form == "json")))


@pytest.mark.slow
def test_every_released_command_and_flag_makes_the_same_request(unstarted, interface):
    released = interface["requests"]
    assert not list(differences(released, pinned.requests_of(unstarted, list(released))))


def test_every_released_flag_of_the_daemon_gives_its_setting(unstarted, interface):
    values = {"url": "https://github.example/api/v3", "interval": "7s", "grace": "7s"}
    given = {flag: values.get(flag.split("-")[-1], "7") for flag in interface["minerdFlags"]}
    places = ("--state-dir", unstarted.state, "--socket", unstarted.socket)
    flags = [word for pair in given.items() for word in pair]
    service = unstarted.ok("install-service", *places, *flags, program="minerd")["files"][0]
    with open(service) as file:
        lines = file.read().splitlines()
    for flag, variable in interface["minerdFlags"].items():
        assert f"Environment={variable}={given[flag]}" in lines


def test_every_released_python_name_keeps_its_signature(unstarted, interface):
    assert not list(differences(interface["python"], pinned.python_names(unstarted)))


@pytest.mark.parametrize("release", pinned.WITH_TRACKING)
def test_every_released_command_of_the_daemon_keeps_its_flags(unstarted, interface):
    for command, flags in interface["minerdCommands"].items():
        assert set(flags) <= set(pinned.minerd_flags(unstarted, command)), command


@pytest.mark.parametrize("release", pinned.WITH_TRACKING)
def test_every_released_mcp_tool_keeps_its_parameters(daemon, interface):
    changes = differences(interface["mcpTools"], pinned.mcp_tools(daemon))
    # That parameter takes the same four strings, but some model APIs need its type stated.
    assert set(changes) <= {"/finish/result: was None, is 'string'"}
