"""Reports on standard output, progress on standard error."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from opgauge.records import Report
from opgauge.reporting.text import Line, report_lines
from opgauge_runner.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_lines(lines: Iterable[Line]) -> None:
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    for text, style in lines:
        # A kernel's message must not steer the terminal.
        console.print(_CONTROL.sub("?", text), style=style or None)


def print_report(report: Report, *, as_json: bool = False) -> None:
    if as_json:
        sys.stdout.buffer.write(report.model_dump_json().encode() + b"\n")
    else:
        print_lines(report_lines(report))


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal; elsewhere, as in a CI log, a line for each stage."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    # Drawn only when told, since a thread that refreshes it would run beside the timings.
    bar = Bar(*columns, console=console, transient=True, auto_refresh=False)
    task = bar.add_task("")
    stages: set[str] = set()
    drawn = 0.0

    def show(stage: str, done: int, total: int) -> None:
        nonlocal drawn
        if console.is_terminal and bar.get_time() - drawn > 0.1:
            drawn = bar.get_time()
            bar.update(task, description=stage, completed=done, total=total or 1, refresh=True)
        elif not console.is_terminal and stage not in stages:
            stages.add(stage)
            print(f"{stage}...", file=sys.stderr, flush=True)

    if not console.is_terminal:
        yield show
        return
    with bar:
        yield show
