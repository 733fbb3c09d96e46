"""The whole catalogue on torch: against itself, its memory, and its time beside the same cases under pytest."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import yaml

from opgauge.calls.call import variables
from opgauge.catalogue.ops import CATALOGUE
from opgauge_runner.probe.backends.torch_entries import ENTRIES
from support import HERE, commit, git, opgauge, opgauge_command

OPS = [op for name, op in CATALOGUE.items() if name in ENTRIES]
# Computes in the next wider dtype, which changes the bits of every op that rounds.
WIDENING = """
WIDER = {torch.float32: torch.float64, torch.float16: torch.float32, torch.bfloat16: torch.float32}


def widened(kernel):
    @functools.wraps(kernel)
    def call(*inputs, **keywords):
        dtype = next((each.dtype for each in inputs if each.dtype in WIDER), None)
        result = kernel(*(each.to(WIDER.get(each.dtype, each.dtype)) for each in inputs), **keywords)
        return result.to(dtype) if dtype in WIDER and result.is_floating_point() else result

    return call
"""


def kernels_source(changed):
    """The names have a prefix, or `sum` and `max` would hide Python's own from the other kernels."""
    parts = ["import functools\n\nimport torch\nimport torch.nn.functional as F\n", WIDENING]
    for op in OPS:
        keywords = [f"{key}={value!r}" for key, value in op.keywords.items()]
        parameters, entry = ", ".join([*variables(len(op.inputs)), *keywords]), ENTRIES[op.name]
        body = entry.plain
        parts.append(f"{'@widened' * (op.name in changed)}\ndef k_{op.name}({parameters}):\n    return {body}\n")
    return "\n".join(parts)


def build_repository(folder):
    rounding = [op.name for op in OPS if op.bound.ulp > 0.5 and len(op.result) == 1 and "float32" in op.dtypes]
    count = -(-len(OPS) // 10)
    changed = [rounding[index * len(rounding) // count] for index in range(count)]
    suite = {"framework": "torch", "checks": ["accuracy"], "kernels": {op.name: f"kernels:k_{op.name}" for op in OPS}}
    commit(folder, {"opgauge.yaml": yaml.safe_dump(suite, sort_keys=False), "kernels.py": kernels_source([])}, "base")
    commit(folder, {"kernels.py": kernels_source(changed)}, "head")
    return changed


def against_itself(repository, cache, output):
    """The report, the wall time, and the peak memory of all processes together, shared pages counted once."""
    started, peak = time.monotonic(), 0
    with output.open("w") as report:
        command = opgauge_command("compare", "base", "base", "--repo", repository, "--json")
        process = psutil.Popen(
            command, stdout=report, stderr=subprocess.DEVNULL, env=os.environ | {"OPGAUGE_CACHE_DIR": str(cache)}
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
            time.sleep(0.2)
    return json.loads(output.read_text()), time.monotonic() - started, peak


def under_pytest(repository, revision):
    git(repository, "checkout", revision)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=no",
        "-rN",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:hypothesispytest",
        "-W",
        "ignore",
        "-c",
        os.devnull,
    ]
    variables = {
        "PYTHONPATH": str(repository),
        "CATALOGUE_SUITE": str(repository / "opgauge.yaml"),
        "OPENBLAS_NUM_THREADS": "1",
    }
    started = time.monotonic()
    done = subprocess.run(
        [*command, HERE / "catalogue_as_pytest.py"], env=os.environ | variables, capture_output=True, text=True
    )
    print(f"  pytest on {revision}: {done.stdout.splitlines()[-1]}", flush=True)
    return time.monotonic() - started


def verdicts(report):
    return f"{report['verdict']}, {dict(Counter(case['accuracy']['verdict'] for case in report['cases']))}"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        repository, cache = Path(temporary, "repository"), Path(temporary, "cache")
        changed = build_repository(repository)
        report, seconds, peak = against_itself(repository, cache, Path(temporary, "report.json"))
        print(f"{len(OPS)} ops, {len(report['cases']):,} cases")
        print(f"against itself, cold cache: {seconds:.0f} s, {peak / 1e9:.2f} GB, {verdicts(report)}", flush=True)
        # The cache has seen the base and never the head, as in CI.
        report, ours = opgauge("compare", "base", "head", "--repo", repository, cache=cache)
        print(f"{len(changed)} ops changed, warm cache: {ours:.1f} s, {verdicts(report)}", flush=True)
        for finding in report["findings"]:
            print(f"  {finding['summary']}")
        theirs = sum(under_pytest(repository, revision) for revision in ("base", "head"))
        print(f"pytest on both revisions: {theirs:.1f} s, which is {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    main()
