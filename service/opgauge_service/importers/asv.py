"""One of airspeed velocity's result files: results/MACHINE/COMMIT-ENVIRONMENT.json."""

import itertools
import math
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from opgauge.errors import OpgaugeError
from opgauge_service.importers.results import MAX_BENCHMARKS, UNKNOWN_MACHINE, Foreign, ImportedResults

_TIMED = re.compile(r"time(raw)?_|Time[A-Z_]")
_MACHINE_KEYS = ("arch", "cpu", "machine", "num_cpu", "os", "ram")
# By default a hash of the benchmark's source.
_Version = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$", max_length=200)]


class _Entry(Foreign):
    result: list[float | None] | float | None = None
    params: list[list[str]] | None = None
    version: _Version | None = None


class _File(Foreign):
    version: Literal[1, 2] = 1
    commit_hash: str | None = None
    env_name: str | None = None
    date: float | None = Field(None, ge=0, le=1e14)  # milliseconds
    params: dict[str, str | None] = {}
    result_columns: list[str] = []
    results: dict[str, Any]
    benchmark_version: dict[str, _Version | None] = {}  # where format 1 has them


def read(document: dict[str, Any]) -> ImportedResults:
    file = _File.model_validate(document)
    machine = file.params.get("machine") or UNKNOWN_MACHINE
    cores = file.params.get("num_cpu") or ""
    results = ImportedResults(
        "asv",
        f"{machine} ({file.env_name})" if file.env_name else machine,  # asv measures each commit in each environment
        int(cores) if re.fullmatch(r"[0-9]{1,6}", cores) else None,
        commit=file.commit_hash,
        date=None if file.date is None else datetime.fromtimestamp(file.date / 1000, UTC),
        software={name: version for name, version in file.params.items() if version and name not in _MACHINE_KEYS},
    )
    for name, stored in file.results.items():
        if not _TIMED.match(name.rpartition(".")[2]):
            results.add(name, None, unless="it is no timing")
            continue
        if file.result_columns and isinstance(stored, list):
            stored = dict(zip(file.result_columns, stored, strict=False))
        entry = _Entry.model_validate(stored if isinstance(stored, dict) else {"result": stored})
        _add_entry(results, name, entry, entry.version or file.benchmark_version.get(name))
    return results


def _add_entry(results: ImportedResults, name: str, entry: _Entry, version: str | None) -> None:
    if entry.result is None:
        results.add(name, None)
        return
    values = entry.result if isinstance(entry.result, list) else [entry.result]
    axes = entry.params or []
    combinations = math.prod(min(len(axis), MAX_BENCHMARKS) for axis in axes[:64])
    if len(values) != combinations:
        raise OpgaugeError(f"{name[:200]} has {len(values)} results for {combinations} combinations of parameters")
    for parameters, seconds in zip(itertools.product(*axes), values, strict=False):
        shown = re.sub(
            r"\s*[\t\n\r]\s*", " ", ", ".join(parameters)
        )  # each is a repr, and that of a matrix spans lines
        results.add(f"{name}({shown})" if parameters else name, seconds, version=version)
