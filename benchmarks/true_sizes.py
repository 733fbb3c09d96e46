"""Whether a reported ratio is what separate long timings give, from 1.05 to 100 times, and agrees with its times."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from support import commit, git, opgauge

# Repeats of the op on the base and on the head.
WORK = [(20, 21), (2, 3), (1, 3), (1, 10), (1, 30), (1, 100)]
UNITS = {
    "numpy": [("exp", "numpy.exp(x)", [16, 64]), ("exp", "numpy.exp(x)", [64, 256]), ("abs", "abs(x)", [1024, 256])],
    "torch": [("relu", "torch.relu(x)", [16, 64]), ("tanh", "torch.tanh(x)", [64, 256])],
}
DEMO = ("torch.nn.functional.leaky_relu(x, alpha)", "torch.where(x > 0, x, alpha * x)")

# Each side alone in a plain process, with no part of opgauge in it. Noise only adds time, so low values are taken.
LONG_TIMING = """
import json, sys, timeit, numpy, kernels
{prelude}
found = {{}}
for name, shape in list(json.loads(sys.argv[1]).items()) * 3:
    x, kernel = {convert}(numpy.random.standard_normal(shape).astype("float32")), getattr(kernels, name)
    timer = timeit.Timer("kernel(x)", globals=globals())
    calls = max(1, int(0.003 / min(timer.repeat(3, 1))))
    found[name] = min(found.get(name, 1e9), sorted(timer.repeat(5, calls))[1] / calls)
print(json.dumps(found))
"""
FRAMEWORKS = {
    "numpy": {"prelude": "", "convert": "numpy.array"},
    "torch": {"prelude": "import torch; torch.set_num_threads(1)", "convert": "torch.tensor"},
}


def kernels_of(framework):
    """The name, the op, the shape, and the function on the base and on the head."""
    for op, expression, shape in UNITS[framework]:
        for work in WORK:
            name = f"{op}_{shape[0]}x{shape[1]}_{work[1]}_over_{work[0]}"
            bodies = [f"    {expression}\n" * (repeats - 1) + f"    return {expression}\n" for repeats in work]
            yield name, op, shape, [f"def {name}(x):\n{body}" for body in bodies]
    if framework == "torch":
        yield "demo", "leaky_relu", [512, 256], [f"def demo(x, alpha=0.01):\n    return {each}\n" for each in DEMO]


def long_timings(repository, framework, shapes, processes):
    found = {"base": [], "head": []}
    for tag in ["base", "head"] * processes:
        git(repository, "checkout", tag)
        command = [sys.executable, "-B", "-c", LONG_TIMING.format(**FRAMEWORKS[framework]), json.dumps(shapes)]
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, cwd=repository, env=variables, check=True, capture_output=True)
        found[tag].append(json.loads(done.stdout))
    return {name: [min(each[name] for each in found[tag]) for tag in found] for name in shapes}


def measure(folder, framework, processes):
    kernels, repository = list(kernels_of(framework)), folder / framework
    entries = {name: {"call": f"kernels:{name}", "op": op, "shapes": [[shape]]} for name, op, shape, _ in kernels}
    suite = yaml.safe_dump({"framework": framework, "dtypes": ["float32"], "checks": ["latency"], "kernels": entries})
    for side, tag in enumerate(("base", "head")):
        source = "\n".join([f"import {framework}\n", *(functions[side] for *_, functions in kernels)])
        commit(repository, {"opgauge.yaml": suite, "kernels.py": source}, tag)
    report, _ = opgauge("compare", "base", "head", "--repo", repository, cache=folder / "cache")
    truth = long_timings(repository, framework, {name: shape for name, _, shape, _ in kernels}, processes)
    for case in report["cases"]:
        latency, (base, head) = case["latency"], truth[case["op"]]
        error = latency["ratio"] / (head / base) - 1
        disagreement = latency["head"]["seconds"] / latency["base"]["seconds"] / latency["ratio"] - 1
        print(
            f"{framework} {case['op']:<26} base {latency['base']['seconds'] * 1e6:8.1f} µs ({base * 1e6:8.1f} alone)"
            f"  ratio {latency['ratio']:7.2f} ({head / base:7.2f} alone) {error:+6.1%}",
            flush=True,
        )
        yield abs(error), abs(disagreement)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frameworks", nargs="+", choices=list(UNITS), default=list(UNITS))
    parser.add_argument("--processes", type=int, default=10, help="of long timings, on each side")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for each in options.frameworks for row in measure(Path(folder), each, options.processes)]
    errors, disagreements = zip(*rows, strict=True)
    print(
        f"{sum(error <= 0.1 for error in errors)} of {len(errors)} ratios are within 10% of the long timings "
        f"(median {statistics.median(errors):.1%}, worst {max(errors):.1%}); "
        f"a ratio and its two times differ by at most {max(disagreements):.2%}"
    )


if __name__ == "__main__":
    main()
