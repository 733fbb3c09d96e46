"""Whether the real cause of a planted slowdown is among the first three, and what profiling costs. Needs `cc`."""

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import yaml

from opgauge.reporting.costs import cause_text
from opgauge_runner.job import Job, measure
from support import commit

EXTENSION = """
#include <math.h>
#include <stddef.h>
__attribute__((noinline)) float checksum_rows(const float *x, size_t n) {
    float total = 0;
    for (size_t i = 0; i < n; i++) total += sinf(x[i]);
    return total;
}
float scale(const float *x, float *y, size_t n, int audited) {
    for (size_t i = 0; i < n; i++) y[i] = -x[i];
    return audited ? 1 + checksum_rows(x, n) : 0;
}
"""
PRELUDE = """
import ctypes, pathlib, time
import {framework}

_own = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libown.so")))
_own.scale.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

def through_c(x, audited):
    y = {framework}.empty_like(x)
    _own.scale({address}, x.shape[0] * x.shape[1], audited)
    return y

def look_up_config(rows):
    return max(str(number) for number in range(rows * 8))

def check_median(x):
    assert numpy.median(x[0, :20]) < 1e9

def validate_rows(x):
    for row in x[:64]:
        assert row.ndim == 1 and row[0] == row[0]

def wait_for_lock():
    time.sleep(0.0003)
"""
ADDRESSES = {"numpy": "x.ctypes.data, y.ctypes.data", "torch": "x.data_ptr(), y.data_ptr()"}
# What was planted, the op, the kernel on the base and on the head, and a pattern for the name of the true cause.
PLANTED = {
    "torch": [
        ("a new copy", "tanh", "x.tanh()", "x.t().contiguous().t().contiguous().tanh()", "aten::copy_"),
        ("a new cast", "abs", "x.abs()", "x.double().abs().float()", "aten::copy_"),
        ("an op called more often", "exp", "x.exp()", "[x.exp() for _ in range(3)][0]", "aten::exp"),
        ("a tenth more work", "tanh", "x.tanh()", "(x[:52].tanh(), x.tanh())[1]", "aten::tanh"),
        ("another algorithm", "max", "x.amax()", "x.sort().values[:, -1].amax()", "aten::sort"),
        ("a slow Python helper", "abs", "x.abs()", "look_up_config(len(x)) and x.abs()", "look_up_config"),
        ("a C function of one's own", "negative", "through_c(x, 0)", "through_c(x, 1)", "checksum_rows"),
        ("a wait", "abs", "x.abs()", "wait_for_lock() or x.abs()", "wait_for_lock"),
    ],
    "numpy": [
        ("a new copy", "abs", "abs(x)", "abs(x.T.copy().T.copy())", "copy|strided|contig|assign"),
        ("a new cast", "abs", "abs(x)", "abs(x.astype('d')).astype('f')", "cast|astype"),
        ("an op called more often", "exp", "numpy.exp(x)", "[numpy.exp(x) for _ in range(3)][0]", "FLOAT_exp|simd_exp"),
        ("a sixth more work", "exp", "numpy.exp(x)", "(numpy.sin(x[:100]), numpy.exp(x))[1]", "sin"),
        ("another algorithm", "max", "x.max()", "numpy.sort(x)[:, -1].max()", "sort|partition"),
        ("a slow Python helper", "abs", "abs(x)", "look_up_config(len(x)) and abs(x)", "look_up_config"),
        ("a helper of many small ops", "abs", "abs(x)", "validate_rows(x) or abs(x)", "validate_rows"),
        ("a helper that calls NumPy's Python", "abs", "abs(x)", "check_median(x) or abs(x)", "check_median"),
        ("a C function of one's own", "negative", "through_c(x, 0)", "through_c(x, 1)", "checksum_rows"),
        ("a wait", "abs", "abs(x)", "wait_for_lock() or abs(x)", "wait_for_lock"),
    ],
}


def build_repository(folder, framework):
    folder.mkdir()
    command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", folder / "libown.so"]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    planted = PLANTED[framework]
    entries = {f"k{n}": {"call": f"kernels:k{n}", "op": op} for n, (_, op, *_) in enumerate(planted)}
    suite = {"framework": framework, "dtypes": ["float32"], "checks": ["latency"], "kernels": entries}
    suite["latency"] = {"shapes": [[512, 256]]}
    for side, tag in enumerate(("base", "head")):
        functions = [f"def k{n}(x):\n    return {each[2 + side]}\n" for n, each in enumerate(planted)]
        source = "\n".join([PRELUDE.format(framework=framework, address=ADDRESSES[framework]), *functions])
        commit(folder, {"opgauge.yaml": yaml.safe_dump(suite), "kernels.py": source}, tag)


def explain(folder, framework):
    """The place of each true cause, or None, and the seconds that profiling took for each finding."""
    build_repository(folder, framework)
    marks = {}

    def progress(stage, done, total):
        if stage == "Profiling":
            marks.setdefault(done, time.monotonic())

    results = {case.op: case.latency for case in measure(Job("head", "base", str(folder)), progress).report.cases}
    places = []
    for number, (title, *_, pattern) in enumerate(PLANTED[framework]):
        latency = results[f"k{number}"]
        found = [at for at, cause in enumerate(latency.causes, 1) if re.search(pattern, cause.name, re.IGNORECASE)]
        places.append(found[0] if found else None)
        first = cause_text(latency.causes[0]) if latency.causes else f"{latency.verdict}: {latency.reason}"
        print(f"{framework}, {title}: {latency.ratio:.2f}×, place {places[-1]}; first: {first}", flush=True)
    return places, [marks[done + 1] - marks[done] for done in range(len(marks) - 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frameworks", nargs="+", choices=list(PLANTED), default=list(PLANTED))
    places, seconds = [], []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPGAUGE_CACHE_DIR"] = str(Path(folder, "cache"))
        for framework in parser.parse_args().frameworks:
            found, spent = explain(Path(folder, framework), framework)
            places += found
            seconds += spent
    print(
        f"Of {len(places)} causes, {places.count(1)} came first and {sum(each in (1, 2, 3) for each in places)} among "
        f"the first three. Profiling a finding took {min(seconds):.1f} to {max(seconds):.1f} s."
    )


if __name__ == "__main__":
    main()
