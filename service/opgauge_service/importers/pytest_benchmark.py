"""The file of `pytest --benchmark-json` or `--benchmark-save`."""

from typing import Any

from opgauge_service.importers.results import UNKNOWN_MACHINE, Foreign, ImportedResults, Moment


class _Cpu(Foreign):
    brand: str | None = None
    brand_raw: str | None = None
    count: int | None = None


class _Machine(Foreign):
    node: str | None = None
    cpu: _Cpu | None = None
    python_version: str | None = None


class _Commit(Foreign):
    id: str | None = None
    time: Moment | None = None
    dirty: bool = False


class _Statistics(Foreign):
    median: float | None


class _Benchmark(Foreign):
    name: str
    fullname: str | None = None
    stats: _Statistics


class _File(Foreign):
    machine_info: _Machine = _Machine()
    commit_info: _Commit = _Commit()
    datetime: Moment | None = None
    benchmarks: list[_Benchmark]


def read(document: dict[str, Any]) -> ImportedResults:
    file = _File.model_validate(document)
    machine, commit = file.machine_info, file.commit_info
    cpu = machine.cpu or _Cpu()
    results = ImportedResults(
        "pytest-benchmark",
        cpu.brand_raw or cpu.brand or machine.node or UNKNOWN_MACHINE,  # in CI, each run has another host name
        cpu.count,
        commit=None if commit.id in ("unversioned", "unknown") else commit.id,
        date=commit.time or file.datetime,
        software={"python": machine.python_version} if machine.python_version else {},
    )
    if commit.dirty:
        results.remarks.append("The working tree had uncommitted changes, so these may not be the commit's times.")
    for benchmark in file.benchmarks:
        results.add(benchmark.fullname or benchmark.name, benchmark.stats.median)
    return results
