"""What a verdict on accuracy costs in time, memory and cache, beside a plain test and a bare import."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from support import HERE, commit, opgauge_command

PLAIN = "import torch\ndef swiglu(gate, up): return torch.nn.functional.silu(gate) * up\n"
SWIGLU = """import torch
def swiglu(gate, up):
    wide = gate.float()
    return (wide * torch.sigmoid(wide) * up.float()).to(gate.dtype)
"""
TEST = """import pytest, torch, kernels, plain
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_swiglu(dtype):
    inputs = [torch.randn({rows}, 4096, dtype=dtype, requires_grad=True) for _ in range(2)]
    upstream = torch.randn({rows}, 4096, dtype=dtype)
    results = [(out := f(*inputs), *torch.autograd.grad(out, inputs, upstream)) for f in (kernels.swiglu, plain.swiglu)]
    torch.testing.assert_close(*results, rtol=0.02, atol=0.02)
"""
ENTRY = "  {0}: {{call: '{1}:swiglu', baseline: 'plain:swiglu', shapes: [[[{2}, 4096], [{2}, 4096]]]}}\n"
SUITE = "framework: torch\nchecks: accuracy\nkernels:\n"


class Cost(NamedTuple):
    seconds: float
    memory: int  # the peak over all processes, each shared page counted once
    cache: int


def cost_of(command, folder, *, until=None, watches_memory=False, **variables):
    """With a cold cache. `until` is the start of a line on standard error at which the clock stops."""
    with tempfile.TemporaryDirectory() as cache:
        started, peak = time.monotonic(), 0
        environment = os.environ | {"OPGAUGE_CACHE_DIR": cache, **variables}
        output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE if until else subprocess.DEVNULL}
        with psutil.Popen(command, cwd=folder, env=environment, text=True, **output) as process:
            if until:
                is_found = any(line.startswith(until) for line in process.stderr)
                seconds = time.monotonic() - started if is_found else float("inf")
                process.terminate()
                return Cost(seconds, 0, 0)
            while watches_memory and process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(each.memory_full_info().pss for each in family))
                time.sleep(0.02)
            if process.wait():
                sys.exit(f"{' '.join(command)} ended with status {process.returncode}")
        size = sum(each.lstat().st_size for each in Path(cache).rglob("*"))
        return Cost(time.monotonic() - started, peak, size)


def medians(runs, **commands):
    """They take turns, so that each meets the same noise."""
    rounds = [{name: measure().seconds for name, measure in commands.items()} for _ in range(runs)]
    return {name: statistics.median(each[name] for each in rounds) for name in commands}


def swiglu(folder, runs):
    for rows in (128, 1280):
        files = {"plain.py": PLAIN, "kernels.py": SWIGLU, "test_it.py": TEST.format(rows=rows)}
        commit(folder / str(rows), files | {"opgauge.yaml": SUITE + ENTRY.format("swiglu", "kernels", rows)}, "first")
    run, test = opgauge_command("run"), [sys.executable, "-m", "pytest", "-p", "no:opgauge", "-p", "no:cacheprovider"]
    seconds = medians(
        runs,
        test=lambda: cost_of(test, folder / "128", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"),
        small=lambda: cost_of(run, folder / "128"),
        large=lambda: cost_of(run, folder / "1280"),
    )
    small, large = (cost_of(run, folder / rows, watches_memory=True) for rows in ("128", "1280"))
    print(f"swiglu: {seconds['small']:.1f} s, {seconds['small'] / seconds['test']:.1f} times a plain test (target 4)")
    print(f"  {small.memory / 1e6:.0f} MB of memory (target 800), {small.cache / 1e6:.1f} MB of cache (target 50)")
    print(f"  ten times the rows: {seconds['large'] / seconds['small']:.1f} times that time (target 3)")
    further = (large.memory - small.memory) / (2 * 1152 * 4096)
    print(f"  {further:.0f} bytes for each further element of its inputs (target 100)")


def one_of_twenty(folder, runs):
    for count in (1, 20):
        names = [f"kernel{number}" for number in range(count)]
        files = {f"{name}.py": f"{SWIGLU}NAME = {name!r}\n" for name in names} | {"plain.py": PLAIN}
        suite = SUITE + "".join(ENTRY.format(name, name, 128) for name in names)
        commit(folder / f"of{count}", files | {"opgauge.yaml": suite}, "base")
        changed = files["kernel0.py"].replace("wide * torch.sigmoid(wide)", "torch.nn.functional.silu(wide)")
        commit(folder / f"of{count}", {"kernel0.py": changed}, "head")
    command = opgauge_command("compare", "base", "head")
    seconds = medians(runs, **{name: lambda name=name: cost_of(command, folder / name) for name in ("of1", "of20")})
    ratio = seconds["of20"] / seconds["of1"]
    print(f"one changed kernel of 20: {seconds['of20']:.1f} s, {ratio:.1f} times that kernel alone (target 2)")


def triton_slips(folder, runs):
    sys.path.insert(0, str(HERE.parent / "examples" / "triton_kernels"))
    import history

    history.build(folder / "triton")
    bare = medians(runs, bare=lambda: cost_of([sys.executable, "-c", "import torch"], folder))["bare"]
    for name in (each.tag for each in history.SLIPS):
        command = opgauge_command("compare", f"{name}~1", name, "--only", "accuracy")
        seconds = cost_of(command, folder / "triton", until="Found:", TRITON_INTERPRET="1").seconds
        print(f"{name}: found after {seconds:.1f} s, {seconds / bare:.1f} times a bare import (target 20)", flush=True)


def main():
    parts = {each.__name__: each for each in (swiglu, one_of_twenty, triton_slips)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [options.only] if options.only else parts:
            parts[name](Path(folder), options.runs)


if __name__ == "__main__":
    main()
