"""The part of a job's log that shows why it failed. Pure functions only.

`digest` gives each line that may matter a cost: low for a sign of failure in a step that failed,
and rising with the distance from it. `Digest.excerpt` then takes the cheapest lines that fit.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from minerd.brief.quoting import clipped, counted, size, visible

_LINE_BYTES = 400
_READ_BYTES = 4000
"""Only this much of a line is searched or shown."""
_MAX_STEPS, _MAX_SIGNS = 6, 150
_BLOCK_BYTES, _MAX_LINES_IN_BLOCK = 65_536, 2200
"""The log is searched in blocks. A block cannot hold more timestamped lines than this."""
_REPEATS = 3
"""Lines that differ only in their numbers count as a sign at most this often in a step."""
_BEFORE, _AFTER, _TAIL = 20, 30, 150
_SUCCESS_PENALTY = 25
"""This is added to the cost of a line that reports a success, or lies beyond one."""

_STAMP = re.compile(r"\ufeff?(?:\d{4}-\d\d-\d\dT[\d:.]+Z ?)?")
_STAMPED_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?\d{4}-\d\d-\d\dT[\d:.]+Z", re.MULTILINE)
_ACTION = re.compile(r"\S+@\S+|docker://\S+")
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\([A-Z])")
_MARKER = re.compile(rb"(?:\xef\xbb\xbf)?(?:\S+Z )?(##\[group\]Run |##\[error\]|Post job cleanup)")
_HINTS = (
    "##[|post job|err|fail|panic|fatal|exception|assert|traceback|not ok|expected|fault|undefined|"
    "denied|killed|timed out|not found|no such|would |***|●|✕|✗|✖|✘|\u00d7|e   "
)
_FINDERS = [re.compile(re.escape(hint.encode())) for hint in _HINTS.split("|")]
_FINDERS.append(re.compile(rb":\d+: "))
"""A fast prefilter: in lower-cased text, these find every line that the patterns can match."""
_STRONG = re.compile(
    r"^\W{0,12}(?:FAIL(?:ED|URES?)?\b|Failed\b|Failures?:|not ok\b|panic:"
    r"|(?i:fatal|error)(?:\[\w+\]| \w+)?:)"
    r"|^E   |^\s*[●✕✗✖✘\u00d7] (?!Console)|\bFAILED\b|\[FAIL\]|<<< (?:FAILURE|ERROR)|\*\*\*Failed"
    r"|^\s*(?:Caused by: )?[\w.$]*(?:Error|Exception)(?: \[\w+\])?(?::|$)|^Traceback \(most"
    r"|[\d)]:? +(?:- )?(?:fatal )?error\b[: ]|panicked at|Failure/Error|[Aa]ssertion.{0,80}failed"
    r"|^\S+\.\w+:\d+:\d+: (?!warning|note)|undefined reference|Segmentation fault|^\s*\d+ failing"
    r"|ERROR: \w+Sanitizer|^\[ERROR\] "
)
_WEAK = re.compile(
    r"(?i)\b(?:err(?:or)?|fail(?:ed|ure|ing)?|fatal|exception|expected|denied|killed|timed out"
    r"|not found|no such|would reformat)\b|\*\*\* "
)
_SUCCESS = re.compile(
    r"^\s*(?:[✓✔√] |ok\b|PASS\b|--- (?:PASS|SKIP)|=== (?:RUN|PAUSE|CONT)|(?:Download|Compil|Collect"
    r"|Check)(?:ing|ed) |Requirement already|npm (?i:warn)|##\[(?:warning|debug)\])"
    r"|\b(?:PASSED|SKIPPED|XFAIL)\b|\.\.\. ok$|^\S+ [.sx]+ +\[ *\d+%\]$"
)
_NONE_FAILED = re.compile(r"(?i)\b0 (?:errors?|fail\w+)|\b(?:errors?|fail\w+)[:=] ?0\b")
_EXIT = b"##[error]Process completed with exit code"


class _Sign(IntEnum):
    """How clearly a line shows a failure. The value is the cost of the first such line."""

    MARKED = 1
    STRONG = 2
    WEAK = 14


class LogLine(NamedTuple):
    cost: float
    number: int
    text: str


class Digest(NamedTuple):
    lines: list[LogLine]
    """The lines, sorted by cost."""
    line_count: int

    def _written(self, count: int) -> str:
        written, last = [], 0
        for line in sorted(self.lines[:count], key=lambda line: line.number):
            written += [*_gap(line.number - last - 1), line.text]
            last = line.number
        return "\n".join([*written, *_gap(self.line_count - last)])

    def excerpt(self, room: int) -> str:
        """Return at most `room` bytes of the log, in order, with each gap marked."""
        fits, too_many = 0, len(self.lines) + 1
        while too_many - fits > 1:
            count = (fits + too_many) // 2
            if size(self._written(count)) <= room:
                fits = count
            else:
                too_many = count
        return self._written(fits) if fits else ""


def _gap(count: int) -> list[str]:
    return [f"[… {counted(count, 'line')}]"] if count else []


class _Position(NamedTuple):
    number: int
    offset: int


@dataclass
class _Step:
    first: _Position
    last: _Position
    """The end of the step's last error, or its last line if it has no error."""
    has_error: bool = False
    exited: bool = False
    is_cleanup: bool = False
    signs: dict[_Sign, list[_Position]] = field(default_factory=dict)

    @property
    def shows_cause(self) -> bool:
        return bool(self.signs.keys() - {_Sign.WEAK})


def _text(raw: bytes) -> str:
    line = raw[:_READ_BYTES].decode(errors="replace")
    line = _ESCAPES.sub("", _STAMP.sub("", line, count=1)).rstrip()
    return line.rpartition("\r")[2]  # A progress bar draws over itself.


def _sign(text: str) -> _Sign | None:
    if _SUCCESS.search(text):
        return None
    text = _NONE_FAILED.sub("", text[:_LINE_BYTES])
    return _Sign.STRONG if _STRONG.search(text) else _Sign.WEAK if _WEAK.search(text) else None


def _begins_step(line: bytes, following: bytes) -> bool:
    """Tell a real step from output that opens a "Run" group, which echoes no script."""
    _, is_group, command = _text(line).partition("##[group]Run ")
    openings = [command, "with:", "env:", "shell: "]
    if _ACTION.fullmatch(command):  # Only an action with no inputs has nothing to echo.
        openings.append("##[endgroup]")
    return not is_group or _text(following).lstrip().startswith(tuple(openings))


def _hinted(log: bytes) -> Iterator[_Position]:
    """Yield the lines that pass the prefilter, in order."""
    number, counted_to, start = 1, 0, 0
    while start < len(log):
        end = log.find(b"\n", start + _BLOCK_BYTES) + 1 or len(log)
        block, offsets = log[start:end].lower(), set()
        for finder in _FINDERS:
            at = 0
            while found := finder.search(block, at):
                offsets.add(start + block.rfind(b"\n", 0, found.start()) + 1)
                at = block.find(b"\n", found.end()) + 1 or len(block)
        for offset in sorted(offsets)[:_MAX_LINES_IN_BLOCK]:
            number, counted_to = number + log.count(b"\n", counted_to, offset), offset
            yield _Position(number, offset)
        start = end


def _line_at(log: bytes, offset: int) -> bytes:
    return log[offset : offset + _READ_BYTES].partition(b"\n")[0]


def _start_of_line_before(log: bytes, offset: int) -> int:
    return log.rfind(b"\n", 0, max(offset - 1, 0)) + 1


def _end_of_message(log: bytes, first: _Position) -> _Position:
    """Return a message's last line. The runner puts a timestamp only on its first."""
    if not _STAMPED_LINE.match(log, first.offset):
        return first
    following = _STAMPED_LINE.search(log, first.offset + 1)
    last = _start_of_line_before(log, following.start() if following else len(log))
    return _Position(first.number + log.count(b"\n", first.offset, last), last)


def _steps(log: bytes, line_count: int) -> list[_Step]:
    step = _Step(_Position(1, 0), _Position(1, 0))
    steps, repeats, in_script = [step], Counter[int](), False

    def end_step_before(place: _Position) -> None:
        if not step.has_error and place.number > 1:
            step.last = _Position(place.number - 1, _start_of_line_before(log, place.offset))

    for place in _hinted(log):
        raw = _line_at(log, place.offset)
        marker = _MARKER.match(raw)
        is_error = marker is not None and marker[1] == b"##[error]"
        if is_error:
            step.last, step.has_error, in_script = _end_of_message(log, place), True, False
        if (
            marker
            and not is_error
            and _begins_step(raw, _line_at(log, place.offset + len(raw) + 1))
        ):
            end_step_before(place)
            in_script = marker[1].startswith(b"##")
            steps.append(step := _Step(place, place, is_cleanup=not in_script))
            repeats.clear()
        elif in_script:  # A step begins by echoing its script and variables.
            in_script = b"##[endgroup]" not in raw
        elif is_error and _EXIT in raw:
            step.exited = True
        else:
            repeats[shape := hash(raw.translate(None, b"0123456789"))] += 1
            if repeats[shape] <= _REPEATS and (
                sign := _Sign.MARKED if is_error else _sign(_text(raw))
            ):
                step.signs.setdefault(sign, []).append(place)
    end_step_before(_Position(line_count + 1, len(log)))
    return steps


def _outside_in(places: list[_Position]) -> Iterator[_Position]:
    """Alternate between both ends. The first failure is often the cause, and the last a summary."""
    for n in range(min(len(places), _MAX_SIGNS)):
        yield places[-(n + 1) // 2 if n % 2 else n // 2]


class _Costs:
    def __init__(self, log: bytes) -> None:
        self._log = log
        self._read: dict[int, tuple[str, bool]] = {}
        self.lines: dict[int, LogLine] = {}

    def _walk(self, place: _Position, direction: int, step: _Step) -> Iterator[_Position]:
        number, offset = place
        while step.first.number <= number <= max(step.last.number, place.number):
            yield _Position(number, offset)
            number += direction
            if direction > 0:
                offset = self._log.find(b"\n", offset) + 1
            else:
                offset = _start_of_line_before(self._log, offset)

    def _line(self, place: _Position) -> tuple[str, bool]:
        """Return the line's text, and whether it reports a success."""
        if place.number not in self._read:
            text = _text(_line_at(self._log, place.offset))
            shown = text.removeprefix("##[group]").removeprefix("##[endgroup]")
            shown = clipped(visible(shown[: _LINE_BYTES + 1]), _LINE_BYTES)
            self._read[place.number] = shown, bool(_SUCCESS.search(text))
        return self._read[place.number]

    def spread(self, step: _Step, place: _Position, cost: float, reach: int, slope: float) -> None:
        """Give a cost to a line and to `reach` lines after it, or before it if that is negative."""
        success_lines = 0
        for near in islice(self._walk(place, 1 if reach > 0 else -1, step), abs(reach) + 1):
            text, is_success = self._line(near)
            if (success_lines := success_lines + is_success) > 2:
                return
            line = LogLine(cost + _SUCCESS_PENALTY * success_lines, near.number, text)
            self.lines[near.number] = min(line, self.lines.get(near.number, line))
            cost += slope

    def add_signs(self, step: _Step, base: float) -> None:
        self.spread(step, step.first, base + _Sign.STRONG, 0, 0)
        for sign, places in step.signs.items():
            for rank, place in enumerate(_outside_in(places)):
                cost = base + sign + rank
                self.spread(step, place, cost, _AFTER, 1)
                self.spread(step, place, cost, -_BEFORE, 2)

    def add_failed(self, step: _Step, base: float) -> None:
        self.add_signs(step, base)
        # If no line looks like a failure, more of the step's end is shown instead.
        reach, slope = (_AFTER, 2.0) if step.shows_cause else (_TAIL, 0.5)
        self.spread(step, step.last, base + 2.5, -reach, slope)


def digest(log: bytes) -> Digest:
    if not log:
        return Digest([], 0)
    line_count = log.count(b"\n") + (not log.endswith(b"\n"))
    steps = _steps(log, line_count)
    work = [step for step in steps if not step.is_cleanup]
    # A step can report errors and pass, so those that are known to have exited come first.
    failed = sorted((step for step in steps if step.has_error), key=lambda step: not step.exited)
    failed = failed[:_MAX_STEPS] or work[-1:]
    costs = _Costs(log)
    for rank, step in enumerate(failed):
        costs.add_failed(step, rank * 2)
    first = failed[0]
    if not first.shows_cause and first.last.number - first.first.number < _AFTER:
        # One step may run the tests, and a later one only fail for them.
        for step in [s for s in work if s.shows_cause and s.first < first.first][-1:]:
            costs.add_signs(step, 4)
    return Digest(sorted(costs.lines.values()), line_count)
