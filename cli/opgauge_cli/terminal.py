"""Reports on standard output, progress on standard error."""

import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from opgauge.names import harmless
from opgauge.records import Finding, Report
from opgauge.reporting.text import Line, report_lines
from opgauge_runner.progress import Progress

_LEAST_PAUSE, _MOST_PAUSE = 5, 60  # seconds


def width() -> int:
    """A log has no width of its own."""
    return shutil.get_terminal_size((120, 0)).columns


def print_lines(lines: Iterable[Line]) -> None:
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    for text, style in lines:
        console.print(harmless(text), style=style or None)


def print_found(finding: Finding) -> None:
    """While the run goes on."""
    print(f"Found: {harmless(finding.summary)}", file=sys.stderr, flush=True)


def print_report(report: Report, *, as_json: bool = False) -> None:
    if as_json:
        sys.stdout.buffer.write(report.model_dump_json().encode() + b"\n")
    else:
        print_lines(report_lines(report, width()))


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and lines elsewhere."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield ProgressLines()
        return
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    # Drawn only when told, since a thread that refreshes it would run beside the timings.
    bar = Bar(*columns, console=console, transient=True, auto_refresh=False)
    task = bar.add_task("")
    drawn = 0.0

    def show(stage: str, done: int, total: int) -> None:
        nonlocal drawn
        if bar.get_time() - drawn > 0.1:
            drawn = bar.get_time()
            bar.update(task, description=harmless(stage), completed=done, total=total or 1, refresh=True)

    with bar:
        yield show


class ProgressLines:
    """For a log: a line as each stage begins, and more while it lasts, at first often and then once a minute."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._started = self._printed = clock()
        self._stages: set[str] = set()

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = self._clock()
        elapsed = now - self._started
        if stage not in self._stages:
            self._stages.add(stage)
            line = f"{stage}..."
        elif now - self._printed >= min(max(elapsed / 10, _LEAST_PAUSE), _MOST_PAUSE):
            line = f"{stage}: {f'{done:,} of {total:,}' if total else 'still at work'}, after {elapsed:.0f} s"
        else:
            return
        self._printed = now
        print(harmless(line), file=sys.stderr, flush=True)
