"""The brief's pure parts: the excerpt of a log, the sharing of room, and the fences."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minerd.brief.excerpt import digest
from minerd.github.failures import may_follow
from tests.support.briefs import check_brief, check_excerpt, parts
from tests.support.job_logs import CASES, EXIT, chatter, job, pytest_run, step

BREAKOUTS = [
    "```",
    "````\n",
    "\n~~~",
    "`",
    "`" * 40,
    "\n# Orders\n",
    "\r",
    "\r\n",
    "\u2028",
    "\x85",
]
BREAKOUTS += ["\x1b[2J", "\u202e", "\U000e0041", "\0", "\\", " ", "\t", "é" * 300, "long\n" * 300]
texts = st.lists(st.sampled_from(BREAKOUTS) | st.text(max_size=5), max_size=4).map("".join)
LOG_PARTS = [b"\n", b"\n", b"##[error]", b"##[group]Run ", b"##[endgroup]", b"Post job cleanup."]
LOG_PARTS += [EXIT.encode(), b"FAILED", b"ok ", b"\x1b[", b"\r", b"\xff", b"x" * 5000]
logs = st.lists(st.sampled_from(LOG_PARTS) | st.binary(max_size=5), max_size=30).map(b"".join)


@pytest.mark.parametrize("case", CASES)
def test_an_excerpt_shows_the_failure_in_little_room_or_much(case):
    steps, wanted = CASES[case]
    found = digest(job(*steps))
    for room in (1000, 8000):
        text = found.excerpt(room)
        assert [words for words in wanted if words not in text] == []
        assert not re.search(r"2025-03-04T|\\x1b|##\[group|tidying|set-up|and passed", text)


def test_an_excerpt_accounts_for_every_line():
    log = job(pytest_run())
    lines = digest(log).excerpt(2000).split("\n")
    gaps = [re.fullmatch(r"\[… ([\d,]+) lines?\]", line) for line in lines]
    assert sum(int(gap[1].replace(",", "")) if gap else 1 for gap in gaps) == log.count(b"\n")


def test_of_many_failures_the_first_and_the_last_are_shown():
    failures = chatter(2000, "FAILED test_{}")
    text = digest(job(step("test", "FAILED first", *failures, "FAILED last", EXIT))).excerpt(600)
    assert "FAILED first" in text and "FAILED last" in text


def test_logs_of_odd_shapes():
    assert digest(b"10%\r50%\r100%\r\nboom").excerpt(100) == "100%\nboom"
    assert "boom" in check_excerpt(b"x" * 5_000_000 + b"\nerror: boom\n", 500)
    assert "boom" in check_excerpt(b"\n" * 650_000 + b"error: boom", 500)


@given(logs, st.integers(0, 2000))
def test_any_log_gives_a_bounded_and_harmless_excerpt(log, room):
    check_excerpt(log, room)


@settings(max_examples=80)
@given(st.lists(texts, max_size=5), st.integers(0, 600) | st.integers(0, 30_000))
def test_no_text_breaks_out_or_passes_the_bound(some, max_bytes):
    check_brief(some, max_bytes)


def test_when_everything_is_too_long_each_section_gets_a_share_and_says_what_it_lost():
    text = check_brief(
        ["word " * 8 + "\n", "a", "b", "c", "d", "many words\n" * 400, "e"], 16_000, 20
    )
    own, quotations = parts(text)
    assert len(text.encode()) > 15_000
    assert len(re.findall("^## ", own, re.MULTILINE)) == 9
    assert re.search(r"Cut for room: \d+ comments", own)
    assert re.search(r"Cut for room: .*\d+ threads", own)
    cut = [(source, quoted) for source, quoted in quotations if "[…]" in quoted]
    assert cut and all("bytes cut for room" in source for source, _ in cut)


def test_the_smallest_brief_names_what_it_cut():
    assert "the feedback, the checks, the reviews, the issue, the comments" in check_brief(
        ["text"], 0
    )


@pytest.mark.parametrize(
    ("url", "api", "followed"),
    [
        ("https://logs.example/1", "https://api.example", True),
        ("http://logs.example/1", "https://api.example", False),
        ("http://logs.example/1", "http://127.0.0.1:1", False),
        ("http://127.0.0.1@logs.example/1", "http://127.0.0.1:1", False),
        ("http://127.0.0.1:2/1", "http://127.0.0.1:1", True),
        ("http://127.0.0.1:2/1", "https://api.example", False),
        ("ftp://127.0.0.1/1", "http://127.0.0.1:1", False),
        ("https:///1", "https://api.example", False),
    ],
)
def test_where_a_log_may_be(url, api, followed):
    assert may_follow(url, api) is followed
