import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minerctl import quickjson, refs
from tests.support.fuzzing import check_parsers


@pytest.mark.parametrize(
    "text",
    [
        "Acme/w.js 12",
        "Acme/w.js #12",
        "Acme/w.js#12",
        "Acme/w.js.git#12",
        "https://github.com/Acme/w.js/issues/12",
        "https://github.com/Acme/w.js/pull/12/files?diff=split#r1",
        "HTTPS://ghe.example/Acme/w.js/pull/12/",
        "github.com/Acme/w.js/issues/12#issuecomment-3",
        "https://github.com/Acme/w.js.git 12",
        "git@github.com:Acme/w.js.git 12",
        "ssh://git@github.com:22/Acme/w.js 12",
    ],
)
def test_refs(text):
    assert refs.take_ref(text.split()) == ("Acme/w.js", 12)


@pytest.mark.parametrize(
    "text",
    ["a", "a/b", "a/b/c 1", "a/.. 1", "a/b#", "a/b#2147483648", "a b/c#1", "https://x/a/b/tree/1"],
)
def test_what_is_no_ref(text):
    with pytest.raises(ValueError, match="is not a"):
        refs.take_ref(text.split())


def test_durations():
    known = {
        "90": 90,
        "90s": 90,
        "0.5s": 0.5,
        "15m": 900,
        "2h": 7200,
        "14d": 1209600,
        "1h30m": 5400,
    }
    assert {text: refs.parse_duration(text) for text in known} == known
    for text in ("", "s", "-1", "1e3", "inf", "1h30", "1m1h", "1w", "9" * 400):
        with pytest.raises(ValueError, match=r"duration|too long"):
            refs.parse_duration(text)


pieces = st.sampled_from(
    [
        *"a/#.:@?-019 dhms\n\u0661",
        "https://",
        "git@",
        "github.com",
        "/issues/",
        ".git",
        "a/b",
        "1e9",
    ]
)


@settings(max_examples=1000)
@given(st.lists(pieces, max_size=10).map("".join) | st.text())
def test_any_text_is_refused_or_parsed_to_something_valid(text):
    check_parsers(text)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(json_values, st.booleans())
def test_quick_json_agrees_with_json(value, ensure_ascii):
    text = json.dumps(value, ensure_ascii=ensure_ascii)
    assert quickjson.dumps(value, ensure_ascii=ensure_ascii) == text
    assert repr(quickjson.loads(f"{text}\n".encode())) == repr(json.loads(text))


@pytest.mark.parametrize("data", [b"", b"{", b"{} x", b'"\xff"', b"<html>"])
def test_quick_json_refuses_what_json_does(data):
    with pytest.raises(ValueError):
        quickjson.loads(data)
