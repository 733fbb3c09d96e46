"""opgauge's times on a CUDA device beside Triton's own benchmarks of the same calls. The goal is 2%.

Given `cpu`, it sets one small call beside `timeit`, which shows only that the script works.
"""

import shutil
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import torch
import yaml

from support import HERE, commit, opgauge

DEVICE = sys.argv[1] if sys.argv[1:] else "cuda"
SHAPES = [[8, 256], [512, 1024], [4096, 1024], [4096, 4096]] if DEVICE == "cuda" else [[64, 256]]
EXAMPLE = HERE.parent / "examples/triton_softmax"
GOAL = 0.02


def opgauge_timings(folder, cache):
    suite = {
        "framework": "torch",
        "device": DEVICE,
        "dtypes": ["float16"],
        "ops": ["exp"],
        "kernels": {"softmax": "kernels:softmax"} if DEVICE == "cuda" else {},
        "latency": {"shapes": SHAPES, "cache": cache},
    }
    commit(folder / "kernels", {"opgauge.yaml": yaml.safe_dump(suite)}, cache)
    report, _ = opgauge("run", "--repo", folder / "kernels", "--only", "latency", cache=folder / "cache")
    return {case["id"]: case["latency"]["head"] for case in report["cases"] if case["latency"]}


def rivals():
    """The functions to time, and for each policy of the cache a benchmark's name and its seconds for a call."""
    if DEVICE != "cuda":
        return {"exp": torch.exp}, {"warm": ("timeit", lambda call: min(timeit.repeat(call, number=20)) / 20)}
    from triton.testing import do_bench, do_bench_cudagraph

    sys.path.insert(0, str(EXAMPLE))
    from kernels import softmax

    return {"softmax": softmax, "exp": torch.exp}, {
        "cold": ("do_bench", lambda call: do_bench(call, return_mode="median") / 1e3),
        "warm": ("do_bench_cudagraph", lambda call: do_bench_cudagraph(call, return_mode="median") / 1e3),
    }


def main():
    torch.set_num_threads(1)
    (functions, benchmarks), differences = rivals(), []
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(EXAMPLE, Path(name, "kernels"))
        for cache, (title, benchmark) in benchmarks.items():
            timings = opgauge_timings(Path(name), cache)
            print(f"| Case | opgauge, {cache} | `{title}` | Difference | Clock |")
            for op, function in functions.items():
                for rows, columns in SHAPES:
                    timing = timings[f"{op}/float16/{rows}x{columns}/timed"]
                    # do_bench leaves in the cost of its pair of events.
                    pair = timing["details"].get("pair of events, left out", "0").removesuffix(" µs")
                    ours = timing["seconds"] + float(pair) / 1e6 * (title == "do_bench")
                    theirs = benchmark(partial(function, torch.randn(rows, columns, device=DEVICE).half()))
                    differences.append(ours / theirs - 1)
                    times = f"{ours * 1e6:.1f} µs | {theirs * 1e6:.1f} µs | {differences[-1]:+.1%}"
                    print(f"| {op} {rows}×{columns} | {times} | {timing['details']['clock']} |", flush=True)
    print(f"{sum(abs(each) <= GOAL for each in differences)} of {len(differences)} are within {GOAL:.0%}")


if __name__ == "__main__":
    main()
