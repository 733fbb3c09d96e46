"""Twelve sizes with a baseline and two rivals, beside `torch.utils.benchmark`; and how often intervals are right."""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from latency_verdicts import LOADS, under_load
from opgauge.records import Report
from opgauge.reporting.table import tables_of
from support import commit, opgauge

ROWS, WIDTHS = (1, 16, 128, 1024), (512, 1024, 4096)
SUITE = """
framework: {framework}
dtypes: [float32]
search: false
checks: [latency]
kernels:
  op:
    call: kernels:op
    baseline: plain:op
    rivals: {rivals}
    shapes: {shapes}
    sizes: {{rows: {rows}, width: {widths}}}
"""
NORMS = {
    "kernels.py": """
import torch

def op(x, weight):
    return (x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)).mul_(weight)
""",
    "plain.py": """
import torch

def op(x, weight):
    return x / (x.pow(2).mean(-1, keepdim=True) + 1e-6).sqrt() * weight

def native(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)

def by_norm(x, weight):
    return x * torch.rsqrt(torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() / x.shape[-1] + 1e-6) * weight
""",
}
# Each repeats one op, so a true ratio is that of two counts. That holds only where the half microsecond that any call
# costs is lost in the work, so the calls take 0.1 ms and more.
REPEATED = "import numpy\n\ndef op(x):\n    for _ in range({}):\n        y = numpy.exp(x)\n    return y\n"
COUNTS = {"base": 50, "head": 40, "plain": 80, "near": 44, "quick": 30}


def with_torch_timer(folder, *, compiles):
    """Seconds for the same four columns, after each function has been called once at each size."""
    import torch
    from torch.utils.benchmark import Timer

    sys.path.insert(0, str(folder))
    kernels, plain = map(importlib.import_module, ("kernels", "plain"))
    seconds = 0.0
    for rows, width in ((rows, width) for rows in ROWS for width in WIDTHS):
        torch.compiler.reset()
        x, weight = torch.randn(rows, width), torch.randn(width)
        second = torch.compile(plain.op, dynamic=False) if compiles else plain.by_norm
        for function in (kernels.op, plain.op, plain.native, second):
            function(x, weight)
            started = time.monotonic()
            Timer("f(x, w)", globals={"f": function, "x": x, "w": weight}).blocked_autorange(min_run_time=1)
            seconds += time.monotonic() - started
    return seconds


def speed(folder, cache, runs, *, compiles):
    rivals = f"{{native: 'plain:native', second: {'compile' if compiles else repr('plain:by_norm')}}}"
    suite = SUITE.format(
        framework="torch", rivals=rivals, shapes="[[[rows, width], [width]]]", rows=list(ROWS), widths=list(WIDTHS)
    )
    commit(folder, NORMS | {"opgauge.yaml": suite}, "head")
    opgauge("run", "head", "--repo", folder, cache=cache)  # fills the compiler's cache, and measures the device's best
    results = [opgauge("run", "head", "--repo", folder, cache=cache) for _ in range(runs)]
    timings = [case["latency"] for report, _ in results for case in report["cases"]]
    figures = [each for timing in timings for each in (timing["speedup"], *timing["rivals"].values())]
    assert len(figures) == 36 * runs and all(each["ratio"] and not each.get("wrong") for each in figures)

    def compiling(report):
        """Each fresh process loads the compiled code again."""
        rivals = (case["latency"]["rivals"]["second"] for case in report["cases"])
        return compiles * sum(each["first_call"] * each["processes"] for each in rivals)

    whole = statistics.median(seconds for _, seconds in results)
    ours = statistics.median(seconds - compiling(report) for report, seconds in results)
    theirs = with_torch_timer(folder, compiles=compiles)
    margin = statistics.median(each["high"] / each["ratio"] - 1 for each in figures)
    print(
        f"{'one rival compiled' if compiles else 'two plain rivals'}: the command took {whole:.1f} s, or {ours:.1f} s "
        f"without compiling; torch.utils.benchmark's timing alone took {theirs:.1f} s; that is {ours / theirs:.2f} of "
        f"it; the median interval is ±{margin:.1%}",
        flush=True,
    )


def coverage(folder, cache, runs, conditions):
    rivals = "{near: 'near:op', quick: 'quick:op'}"
    suite = SUITE.format(
        framework="numpy", rivals=rivals, shapes="[[[rows, width]]]", rows=[128, 256, 512, 2048], widths=[32, 48, 64]
    )
    files = {f"{name}.py": REPEATED.format(COUNTS[name]) for name in ("plain", "near", "quick")}
    for tag in ("base", "head"):
        commit(folder, files | {"opgauge.yaml": suite, "kernels.py": REPEATED.format(COUNTS[tag])}, tag)
    for condition in conditions:
        with under_load(LOADS[condition]):
            reports = [opgauge("compare", "base", "head", "--repo", folder, cache=cache)[0] for _ in range(runs)]
        tables = [tables_of(Report.model_validate(report))[0] for report in reports]
        columns = {
            "base": lambda row: row.speedup,
            "plain": lambda row: row.over_baseline,
            "near": lambda row: row.over("near"),
            "quick": lambda row: row.over("quick"),
        }
        for title, figures_of in (
            ("rows", lambda table, column: map(column, table.rows)),
            ("geometric means", lambda table, column: [table.mean_of(column)]),
        ):
            covered = {
                name: [
                    each.low <= COUNTS[name] / COUNTS["head"] <= each.high
                    for table in tables
                    for each in figures_of(table, column)
                ]
                for name, column in columns.items()
            }
            counts = ", ".join(f"{name} {sum(each)} of {len(each)}" for name, each in covered.items())
            print(f"{condition}, {title} whose interval covers the true ratio: {counts}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["plain", "compiled", "idle", "loaded"]
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="opgauge's, to keep compiled code from one use to the next")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        cache = options.cache or Path(temporary, "cache")
        for part in [each for each in ("plain", "compiled") if each in options.parts]:
            speed(Path(temporary, part), cache, options.runs, compiles=part == "compiled")
        if conditions := [each for each in options.parts if each in LOADS]:
            coverage(Path(temporary, "repeated"), cache, options.runs, conditions)


if __name__ == "__main__":
    main()
