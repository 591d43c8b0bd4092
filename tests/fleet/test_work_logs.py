"""The limits on logs, and reading one that is cut while it grows."""

import errno
import os
import random
import re
from types import SimpleNamespace

import pytest

from minerctl.logs import KEPT_BYTES, LogReader, gap_line
from minerd.fleet import logs
from minerd.fleet.logs import LOG_BYTES, Log, Pruner


@pytest.fixture
def path(root):
    return root / "logs/repository/1.log"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(logs, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def close(log):
    pipe, writer = os.pipe()
    os.close(writer)
    log.close(pipe)
    os.close(pipe)


def pour(log, data):
    for offset in range(0, len(data), 65536):
        log.write(data[offset : offset + 65536])


@pytest.mark.parametrize("size", [0, KEPT_BYTES, LOG_BYTES, LOG_BYTES + 1, 10 * LOG_BYTES])
def test_a_log_is_whole_up_to_its_limit_and_then_keeps_its_start_and_end(path, clock, size):
    printed = (random.Random(1).randbytes(1_000_003) * 90)[:size]
    log = Log(str(path))
    pour(log, printed)
    assert path.stat().st_size <= LOG_BYTES
    close(log)
    cut = printed[:KEPT_BYTES] + gap_line(size - 2 * KEPT_BYTES) + printed[-KEPT_BYTES:]
    assert path.read_bytes() == (printed if size <= LOG_BYTES else cut)


def test_a_reader_of_a_growing_log_repeats_nothing_and_reports_every_gap(path, clock):
    chance = random.Random(2)
    printed = chance.randbytes(1_000_003) * 60
    log, pieces = Log(str(path)), []
    with open(path) as file:
        reader = LogReader(file.fileno())
        for offset in range(0, len(printed), 1_000_000):
            clock.now += chance.random() / 4
            pour(log, printed[offset : offset + 1_000_000])
            if chance.random() < 0.4:
                pieces += iter(reader.read, b"")
        close(log)
        pieces += iter(reader.read, b"")
    position = gaps = 0
    for piece in pieces:
        if gap := re.fullmatch(rb"\n\[minerd: (\d+) bytes left out\]\n", piece):
            position, gaps = position + int(gap[1]), gaps + 1
        else:
            assert piece == printed[position : position + len(piece)]
            position += len(piece)
    assert position == len(printed) and gaps > 1


def test_a_flood_reaches_the_disk_at_a_bounded_rate(path, clock, monkeypatch):
    written, pwrite = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *args: written.append(pwrite(*args)) or written[-1])
    log = Log(str(path))
    pour(log, bytes(20 * LOG_BYTES))
    assert sum(written) <= 2 * LOG_BYTES
    close(log)


def test_a_log_leaves_room_for_the_stores_and_catches_up_when_there_is_more(
    path, clock, monkeypatch
):
    disk = SimpleNamespace(f_frsize=1 << 20, f_blocks=100_000, f_bavail=257)
    monkeypatch.setattr(os, "fstatvfs", lambda _: disk)
    log = Log(str(path))
    log.write(b"one ")
    disk.f_bavail = 256
    log.write(b"two ")
    assert (path.read_text(), log.problem) == ("one ", "the disk is nearly full")
    disk.f_bavail, clock.now = 300, 2
    log.catch_up()
    assert (path.read_text(), log.problem) == ("one two ", None)

    def refuse(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "pwrite", refuse)
    log.write(b"three")
    close(log)
    assert (path.read_text(), log.problem) == ("one two ", "Disk quota exceeded")


def test_the_oldest_logs_go_first_but_never_one_in_use(root, path):
    limit, running = 3_200_000, Log(str(path))
    os.utime(path, (0, 0))
    pruner = Pruner(limit)
    for number in range(1, 321):
        finished = root / f"logs/other{number % 2}/{number}.log"
        log = Log(str(finished))
        log.write(bytes(50_000))
        close(log)
        os.utime(finished, (number, number))
        pruner.count(str(finished), log.size)
        assert sum(file.stat().st_size for file in root.glob("logs/*/*")) <= limit
    left = sorted(int(file.stem) for file in root.glob("logs/other*/*"))
    assert left == list(range(left[0], 321)) and len(left) >= 60
    assert path.exists()
    close(running)
