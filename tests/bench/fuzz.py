"""Coverage-guided fuzzing with atheris, of one target at a time.

python -m tests.bench.fuzz {requests,lists,replies,tracking,brief,logs} -max_total_time=300
"""

import asyncio
import json
import os
import sqlite3
import sys
from contextlib import AsyncExitStack
from itertools import count

import atheris

with atheris.instrument_imports(include=["minerd", "minerctl"], enable_loader_override=False):
    from tests.support import briefs, fuzzing, job_logs, lists, replies
    from tests.support.embedded import embedded

from tests.bench.systems import scratch
from tests.support.daemon import isolated_environment, request

_LIKELY = {"ttlSeconds": 1, "token": 2, "priority": 1, "limit": 5, "note": "x", "force": True}
_LIKELY |= {"noFault": True, "result": "stopped", "forSeconds": 0.01, "log": True, "ifNew": True}
_LISTS = [
    "a/b#1 5\n# a comment\nhttps://github.com/a/b/issues/2\n",
    'Title,Issue,Priority\n"One, two",a/b#1,2\n',
    "| Issue | Title |\n|---|---|\n| #1 | One |\n",
    "- [ ] a/b#1 One\n- [x] [Two](https://github.com/a/b/issues/2)\n",
    "1\tOPEN\tOne\tbug\t2026-01-01T00:00:00Z\n",
    '[{"number": 1, "url": "https://github.com/a/b/issues/1", "priority": 2}]',
]


def requests(folder):
    """The request path, over stores that keep what the inputs did, and the parsers."""
    runner, open_until_exit, tries = asyncio.Runner(), AsyncExitStack(), count()
    daemon = runner.run(open_until_exit.enter_async_context(embedded(folder / "state")))
    queue = sqlite3.connect(daemon.app.stores.queue.path, isolation_level=None)
    seeds = [b"https://github.com/a/b/pull/1?x#y", b"git@h:a/b.git 1", b"1h30m"]
    for name in fuzzing.FUZZED:
        more = {key: value for key, value in _LIKELY.items() if key in fuzzing.fields_of(name)}
        seeds += [request(name, **fuzzing.plausible(name) | each) for each in ({}, more)]

    def try_one(data, _kept_open=open_until_exit):
        fuzzing.check_parsers(data.decode(errors="replace"))
        if b"waitSeconds" not in data and (reply := runner.run(daemon.answer(data))):
            fuzzing.check_reply(reply)
        if next(tries) % 1000 == 0:
            fuzzing.check_index(queue)

    return try_one, seeds


def brief(data):
    texts = data[2:].decode(errors="replace").split("|")
    briefs.check_brief(texts, int.from_bytes(data[:2]) % 20_000, count=1)


def log(data):
    briefs.check_excerpt(data[2:], int.from_bytes(data[:2]) % 5000)


TARGETS = {
    "requests": requests,
    "lists": lambda _: (lists.check_list, map(str.encode, _LISTS)),
    "replies": lambda _: (
        replies.check_decoding,
        (json.dumps(s).encode() for s in replies.seeds()),
    ),
    "tracking": lambda _: (replies.check_spoilt_replies, []),
    "brief": lambda _: (brief, [b"\x10\0plain|```\n# heading|`\r\x1b[2J|~~~"]),
    "logs": lambda _: (log, [b"\4\0" + job_logs.job(job_logs.pytest_run(5))]),
}
"""Given a folder, each gives what to call with an input, and the inputs to start from."""


def main(folder, target, *flags):
    environment = isolated_environment(folder, "http://127.0.0.1")
    os.environ.clear()
    os.environ.update(environment)
    del fuzzing.METHODS["backup"]
    try_one, seeds = TARGETS[target](folder)
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], *flags, str(corpus)], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    if not set(sys.argv[1:2]) & set(TARGETS):
        sys.exit(__doc__)
    with scratch() as scratch_folder:
        main(scratch_folder, *sys.argv[1:])
