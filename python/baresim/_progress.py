"""The progress line of a long call."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

# Calls shorter than this print nothing.
DELAY_SECONDS = 1.0
REFRESH_SECONDS = 0.25


class Progress(NamedTuple):
    """How far a call has come."""

    phase: str
    replicates: int
    best: float | None
    bound: float | None


ProgressOption = bool | Callable[[Progress], object] | None


class ProgressLine:
    """Passes progress to a callback, or else keeps one line of standard error up to date."""

    def __init__(self, option: ProgressOption) -> None:
        self.option = option
        self.start_time = time.monotonic()
        self.next_time = self.start_time + DELAY_SECONDS
        self.width = 0

    def update(self, phase: str, replicates: int, best: float | None, bound: float | None) -> None:
        """Reports the latest progress. It is called on the calling thread."""
        if callable(self.option):
            self.option(Progress(phase, replicates, best, bound))
            return
        now = time.monotonic()
        if now < self.next_time or not (self.option or self.option is None and _is_interactive()):
            return
        self.next_time = now + REFRESH_SECONDS
        values = "".join(f", {name} {x:.8g}" for name, x in (("best", best), ("bound", bound)) if x is not None)
        text = f"{now - self.start_time:.0f} s, {phase}: {replicates:,} replicates{values}"
        print(f"\r{text:{self.width}}", end="", file=sys.stderr, flush=True)
        self.width = len(text)

    def clear(self) -> None:
        """Erases the line, if one was printed."""
        if self.width:
            print(f"\r{'':{self.width}}\r", end="", file=sys.stderr, flush=True)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or sys.stderr is not None and sys.stderr.isatty()
