import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minerctl import refs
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
def test_invalid_refs_are_refused(text):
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
