"""The file of `--benchmark_out=FILE --benchmark_out_format=json`."""

import re
from collections import defaultdict
from statistics import median
from typing import Any, Literal

from opgauge.units import counted
from opgauge_service.importers.results import UNKNOWN_MACHINE, Foreign, ImportedResults, Moment

_PER_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1.0}
# Before version 1.5 only the name told an aggregate from a run.
_AGGREGATE_NAME = re.compile(r"(.+)_(mean|median|stddev|cv|BigO|RMS)")


class _Context(Foreign):
    date: str | None = None
    host_name: str | None = None
    num_cpus: int | None = None


class _Row(Foreign):
    name: str
    run_name: str | None = None
    run_type: str | None = None
    aggregate_name: str | None = None
    real_time: float | None = None
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    skipped: bool = False


class _File(Foreign):
    context: _Context = _Context()
    benchmarks: list[_Row]


class _Dated(Foreign):
    date: Moment | None


def read(document: dict[str, Any]) -> ImportedResults:
    file = _File.model_validate(document)
    context = file.context
    results = ImportedResults(
        "google-benchmark", context.host_name or UNKNOWN_MACHINE, context.num_cpus, date=_date(context.date)
    )
    names = {row.name for row in file.benchmarks}
    groups: dict[str, dict[str, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    fits = []
    for row in file.benchmarks:
        name, statistic = _identity(row, names)
        if statistic in ("", "median", "mean"):
            groups[name][statistic].append(row)
        elif statistic == "BigO":
            fits.append(name)
    if fits:
        results.remarks.append(
            f"Left out {counted(len(fits), 'complexity fit')} (BigO and RMS rows), which hold no time."
        )
    for name, by_statistic in groups.items():
        # With --benchmark_report_aggregates_only there are no runs.
        rows = by_statistic[""] or by_statistic["median"] or by_statistic["mean"]
        good = [row for row in rows if not (row.error_occurred or row.skipped)]
        times = [row.real_time / _PER_SECOND[row.time_unit] for row in good if row.real_time is not None]
        skipped = "it was skipped" if all(row.skipped for row in rows) else None
        results.add(name, median(times) if times else None, unless=skipped)
    return results


def _identity(row: _Row, names: set[str]) -> tuple[str, str]:
    """The benchmark that a row belongs to, and its statistic; that of a run is empty."""
    if row.aggregate_name:
        return row.run_name or row.name.removesuffix(f"_{row.aggregate_name}"), row.aggregate_name
    found = _AGGREGATE_NAME.fullmatch(row.name)
    # A benchmark may well be called BM_reduce_mean, but a true mean never comes without its deviation.
    if found and row.run_type != "iteration" and (f"{found[1]}_stddev" in names or row.real_time is None):
        return found[1], found[2]
    return row.name, ""


def _date(text: str | None) -> Moment | None:
    """Old versions wrote it in the machine's locale, and then it is not used."""
    return _Dated.model_validate({"date": text if re.match(r"\d{4}-\d\d-\d\d", text or "") else None}).date
