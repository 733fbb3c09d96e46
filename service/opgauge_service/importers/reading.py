"""Telling which tool wrote a file, and saying what is wrong with it."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from opgauge.errors import OpgaugeError
from opgauge_service.importers import asv, google_benchmark, pytest_benchmark
from opgauge_service.importers.results import ImportedResults


def read_results(content: bytes) -> ImportedResults:
    try:
        # Unlike stricter parsers, this one takes asv's bare NaN, a byte-order mark and PowerShell's UTF-16.
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise OpgaugeError(f"the file is not JSON: {error}") from None
    try:
        return _reader(document)(document)
    except ValidationError as invalid:
        mistake = invalid.errors()[0]
        place = ".".join(str(step)[:100] for step in mistake["loc"])
        rule = mistake["msg"].lower().removeprefix("value error, ")
        raise OpgaugeError(f"the file's {place} will not do: {rule}") from None


def _reader(document: Any) -> Callable[[dict[str, Any]], ImportedResults]:
    keys = document.keys() if isinstance(document, dict) else set()
    if {"results", "commit_hash"} <= keys:
        return asv.read
    if {"benchmarks", "machine_info"} <= keys:
        return pytest_benchmark.read
    if {"benchmarks", "context"} <= keys:
        return google_benchmark.read
    if "version" in keys and any(isinstance(each, dict) and "param_names" in each for each in document.values()):
        raise OpgaugeError("this is asv's list of benchmarks; the results are in the machine's folder beside it")
    raise OpgaugeError("this is no result file of pytest-benchmark, Google Benchmark or asv")
