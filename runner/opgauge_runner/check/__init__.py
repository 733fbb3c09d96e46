"""Whether a kernel is right and how much faster it is, from two files: no repository and no suite."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from opgauge.records import Check, Finding, Report
from opgauge_runner.check.definition import NOTES
from opgauge_runner.check.suite import write_suite
from opgauge_runner.job import Job, measure
from opgauge_runner.probe_client.parent_processes import spares
from opgauge_runner.progress import Progress, silent

__all__ = ["check", "many_checks"]


def check(
    candidate: str | Path,
    baseline: str | Path,
    *,
    shapes: Sequence[Any] = (),
    examples: str | None = None,
    workloads: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    framework: str | None = None,
    device: str = "cpu",
    dtype: str | None = None,
    only: Check | None = None,
    seed: int = 0,
    search: float | None = None,
    sizes: Mapping[str, Any] | None = None,
    invariants: Sequence[str] = (),
    tf32: bool = False,
    rivals: Mapping[str, str] | None = None,
    min_speedup: float | None = None,
    progress: Progress = silent,
    found: Callable[[Finding], None] = lambda finding: None,
    is_stopped: Callable[[], bool] = lambda: False,
) -> Report:
    """Each side is `file.py:name`, or `file.py` in KernelBench's format. The baseline may also be a
    `definition.json` in FlashInfer's. The report's `exit_status` is 0 for a right kernel,
    1 for a wrong one or one not shown to reach `min_speedup`, and 2 where it could not be judged. Each of `rivals` is
    given as the candidate is, or is "compile".

    Raises OpgaugeError for arguments that make no sense. Call it on the main thread. As for the command,
    OPGAUGE_PYTHON names the interpreter that has the framework.
    """
    with tempfile.TemporaryDirectory(prefix="opgauge-check-") as folder:
        settings: dict[str, Any] = {"shapes": shapes, "init": init, "dtypes": dtype, "sizes": dict(sizes or {})}
        settings |= {"invariants": list(invariants), "tf32": tf32, "rivals": rivals}
        inputs = examples, Path(workloads) if workloads else None, overrides or {}
        suite = write_suite(Path(folder), str(candidate), str(baseline), *inputs, framework, device, settings, search)
        job = Job(".", repository=folder, suite_text=suite, checks=only and (only,), seed=seed, min_speedup=min_speedup)
        report = measure(job, progress, found=found, is_stopped=is_stopped).report
        if (notes := Path(folder, NOTES)).exists():
            own = dict.fromkeys(notes.read_text(encoding="utf-8").splitlines())
            report = report.model_copy(update={"notes": [*own, *report.notes]})
    if report.verdict == "passed" or (report.verdict == "failed" and not report.findings):
        return report
    # Its timed case may be the one that it gets right.
    timings = [
        each.latency and each.latency.model_copy(update={"speedup": None, "rivals": {}}) for each in report.cases
    ]
    cases = [each.model_copy(update={"latency": latency}) for each, latency in zip(report.cases, timings, strict=True)]
    return report.model_copy(update={"cases": cases})


def many_checks() -> AbstractContextManager[None]:
    """Inside it the framework is imported once, and not for each check. Each candidate still gets fresh processes."""
    return spares.started_early("check")
