"""Turning what an agent's program prints into a transcript, whatever that output is."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from minerctl.wire import Json
from minerd.fleet.adapter import Adapter, Usage, notice
from minerd.fleet.messages import SUMMARY_CHARACTERS, Progress, one_line, shortened

LINE_BYTES = 16 << 20
"""A longer line is left out, so that no output can use up the memory."""
_USAGE_KEYS = ("inputTokens", "cachedTokens", "outputTokens", "costUsd")
_SESSION_ID = re.compile(r"\w[\w.:-]{0,199}", re.ASCII)
"""An id goes on a later command line, where it must not pass for a flag."""


class Transcript:
    """Reads one run of a program. It does no I/O."""

    def __init__(self, adapter: Adapter, earlier_usage: Json | None = None) -> None:
        """`earlier_usage` is what a resumed session had used before this run."""
        self.adapter = adapter
        self._earlier_usage = earlier_usage or {}
        self._line = bytearray()
        self._is_skipping = False

    def feed(self, output: bytes, now: float) -> str:
        """Take a piece of the program's stdout, and return the text that it adds."""
        *endings, rest = output.split(b"\n")
        texts = []
        for ending in endings:
            if not self._is_skipping:
                texts.append(self._read_line(bytes(self._line + ending), now))
            self._line.clear()
            self._is_skipping = False
        if not self._is_skipping:
            self._line += rest
        if len(self._line) > LINE_BYTES:
            self._line.clear()
            self._is_skipping = True
            texts.append(notice("minerd: a line of over 16 MiB is left out"))
        return "".join(texts)

    def finish(self, exit_code: int, now: float) -> str:
        text = self.feed(b"\n", now)
        self.adapter.exited(exit_code)
        return text

    def read_saved(self, lines: Iterable[bytes]) -> None:
        """Read the file in which the program has saved the session."""
        for line in lines:
            with suppress(ValueError, RecursionError, AttributeError):
                self.adapter.read_saved(json.loads(line))

    def _read_line(self, line: bytes, now: float) -> str:
        text, event = line.decode(errors="replace"), None
        with suppress(ValueError, RecursionError):
            event = json.loads(text)
        if not isinstance(event, dict):
            return f"{shortened(text, SUMMARY_CHARACTERS)}\n" if text.strip() else ""
        self.adapter.is_retrying = self.adapter.has_finished = False
        # An event of a shape that the adapter does not expect is unknown, like any other.
        with suppress(TypeError, ValueError, LookupError, AttributeError, RecursionError):
            if (known := self.adapter.read(event, now)) is not None:
                return known
        return notice(f"minerd: an unknown event, {one_line(str(event.get('type')), 80)}")

    def added_to(self, progress: Progress) -> Progress:
        adapter, summary = self.adapter, self.adapter.last_message
        denied = ", ".join(one_line(call, 100) for call in dict.fromkeys(adapter.denied))
        has_usable_id = _SESSION_ID.fullmatch(adapter.session_id or "")
        return replace(
            progress,
            is_retrying=adapter.is_retrying,
            measures=adapter.measures if adapter.has_worked else None,
            api_key=adapter.api_key and one_line(adapter.api_key, 100),
            session_id=adapter.session_id if has_usable_id else None,
            summary=shortened(summary.strip(), SUMMARY_CHARACTERS) if summary else None,
            usage=self._own_usage(),
            error=adapter.error and one_line(adapter.error),
            denials=f"it was denied: {one_line(denied, 500)}" if denied else None,
            obstacle=adapter.obstacle,
        )

    def _own_usage(self) -> Json | None:
        """This run's share: a figure for the whole session, less what it had used before."""
        adapter, share = self.adapter, {}
        if adapter.usage == adapter.session_usage == Usage():
            return None
        for key, own, total in zip(_USAGE_KEYS, adapter.usage, adapter.session_usage, strict=True):
            if total is not None:
                added = round(total - (self._earlier_usage.get(key) or 0), 6)
                # If the total has fallen, the program has started counting from zero again. It may
                # also have forgotten a run that was killed, so this run's own figure is the least.
                own = max(added if added >= 0 else total, own or 0)
            share[key] = own if own is None or key == "costUsd" else int(own)
        return share
