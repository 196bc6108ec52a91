"""Progress and remarks on stderr, which leaves stdout to the data."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from dlmsvdd.data.samples import Skipped
from dlmsvdd.findings import Finding
from dlmsvdd.service.logs import plain

LOG_SECONDS = 10.0
MAX_SKIPPED = 50


class ProgressDisplay:
    """A bar for each phase on a terminal, or else a line when a phase starts and every few seconds."""

    def __init__(self, bars: Bars | None) -> None:
        self.bars, self.tasks = bars, dict[str, TaskID]()
        self.phase, self.logged, self.estimate = "", 0.0, ""

    def __call__(self, phase: str, done: int, total: int) -> None:
        if self.bars is not None:
            if self.phase:
                self.bars.update(self.tasks[self.phase], estimate="")
            if phase not in self.tasks:
                self.tasks[phase] = self.bars.add_task(phase, estimate="")
            self.bars.update(self.tasks[phase], completed=done, total=total, estimate=self.estimate)
        elif phase != self.phase or time.monotonic() - self.logged > LOG_SECONDS:
            self.logged = time.monotonic()
            remark(f"{phase}: {done}/{total} {self.estimate}".rstrip())
        self.phase = phase

    def time_left(self, seconds: float) -> None:
        amount = f"{round(seconds / 60)} min" if seconds >= 90 else f"{max(10, round(seconds, -1)):.0f} s"
        self.estimate = f"(about {amount} left in all)"


@contextmanager
def progress_bars() -> Iterator[ProgressDisplay]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield ProgressDisplay(None)
        return
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Bars(*columns, TextColumn("{task.fields[estimate]}"), console=console, redirect_stdout=False) as bars:
        yield ProgressDisplay(bars)


def say(text: str = "") -> None:
    print(plain(text))


def remark(text: str) -> None:
    print(plain(text), file=sys.stderr)


def show_findings(findings: Sequence[Finding]) -> None:
    for each in findings:
        if each.severity != "info":
            remark(f"Warning: {each.message} [{each.code}{', blocking' if each.severity == 'blocking' else ''}]")


def list_skipped(skipped: Sequence[Skipped], title: str = "Skipped") -> None:
    for item in skipped[:MAX_SKIPPED]:
        remark(f"{title} {item.file}: {item.reason}")
    if len(skipped) > MAX_SKIPPED:
        remark(f"{title} {len(skipped) - MAX_SKIPPED} more.")
