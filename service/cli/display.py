"""Progress and remarks on stderr, which leaves stdout to the data."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from dlmsvdd.data.samples import Skipped
from dlmsvdd.progress import Progress
from dlmsvdd.service.logs import plain

LOG_SECONDS = 10.0
MAX_SKIPPED = 50


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Show progress: a bar for each phase on a terminal, or else a line when a phase starts and every few seconds."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _logged()
        return
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Bars(*columns, console=console, redirect_stdout=False) as bars:
        tasks: dict[str, TaskID] = {}

        def report(phase: str, done: int, total: int) -> None:
            if phase not in tasks:
                tasks[phase] = bars.add_task(phase)
            bars.update(tasks[phase], completed=done, total=total)

        yield report


def _logged() -> Progress:
    last = "", 0.0

    def report(phase: str, done: int, total: int) -> None:
        nonlocal last
        if phase != last[0] or time.monotonic() - last[1] > LOG_SECONDS:
            last = phase, time.monotonic()
            remark(f"{phase}: {done}/{total}")

    return report


def say(text: str = "") -> None:
    print(plain(text))


def remark(text: str) -> None:
    print(plain(text), file=sys.stderr)


def list_skipped(skipped: Sequence[Skipped], title: str = "Skipped") -> None:
    for item in skipped[:MAX_SKIPPED]:
        remark(f"{title} {item.file}: {item.reason}")
    if len(skipped) > MAX_SKIPPED:
        remark(f"{title} {len(skipped) - MAX_SKIPPED} more.")
