"""opgauge's times on a CUDA device beside Triton's own benchmarks of the same calls. It needs a GPU."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import yaml
from triton.testing import do_bench, do_bench_cudagraph

from support import HERE, commit, opgauge

SHAPES = [[8, 256], [512, 1024], [4096, 1024], [4096, 4096]]
EXAMPLE = HERE.parent / "examples/triton_softmax"


def opgauge_seconds(folder, cache):
    suite = {
        "framework": "torch",
        "device": "cuda",
        "dtypes": ["float16"],
        "ops": ["exp"],
        "kernels": {"softmax": "kernels:softmax"},
        "latency": {"shapes": SHAPES, "cache": cache},
    }
    commit(folder / "kernels", {"opgauge.yaml": yaml.safe_dump(suite)}, cache)
    report, _ = opgauge("run", "--repo", folder / "kernels", "--only", "latency", cache=folder / "cache")
    return {case["id"]: case["latency"]["head"] for case in report["cases"] if case["latency"]}, report


def main():
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(EXAMPLE, Path(name, "kernels"))
        (warm, report), (cold, _) = (opgauge_seconds(Path(name), cache) for cache in ("warm", "cold"))
    sys.path.insert(0, str(EXAMPLE))
    from kernels import softmax

    print(report["hardware"]["accelerator"], report["head"]["software"])
    print("| Case | opgauge, cold | `do_bench` | opgauge, warm | `do_bench_cudagraph` | Clock, warm |")
    for op, function in (("softmax", softmax), ("exp", torch.exp)):
        for rows, columns in SHAPES:
            case = f"{op}/float16/{rows}x{columns}/timed"
            call = partial(function, torch.randn(rows, columns, device="cuda", dtype=torch.float16))
            theirs = [bench(call, return_mode="median") * 1e3 for bench in (do_bench, do_bench_cudagraph)]
            times = [cold[case]["seconds"] * 1e6, theirs[0], warm[case]["seconds"] * 1e6, theirs[1]]
            clock = warm[case]["details"]["clock"]
            print(f"| {op} {rows}×{columns} | {' | '.join(f'{each:.1f} µs' for each in times)} | {clock} |")


if __name__ == "__main__":
    main()
