"""The self-test, and guard bands beside the compiler, on the oldest torch that pyproject.toml allows.

It installs that torch in a temporary folder. PyPI's builds for Linux bring 5 GB of CUDA libraries; to do without, give
pip the index of PyTorch's CPU builds in PIP_INDEX_URL, or give a Python that has that torch already.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from support import HERE, commit, opgauge, opgauge_command

KERNELS = """
import torch, torch._dynamo
graphs = []

def plain(x):
    return x + x

def past_the_end(x):
    out = torch.empty_like(x, memory_format=torch.contiguous_format).copy_(x + x)
    end = torch._C._construct_storage_from_data_pointer(out.data_ptr() + out.nbytes, out.device, 4)
    out.new_empty(0).set_(end, 0, (1,)).fill_(1)
    return out

@torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
def doubled(x):
    return 2 * x

def compiled(x):
    out = doubled(x)
    assert graphs, "it ran without being compiled"
    return out

@torch.library.custom_op("mine::registered", mutates_args=())
def registered(x: torch.Tensor) -> torch.Tensor:
    return 2 * x

registered.register_fake(lambda x: torch.empty_like(x, dtype=torch.float16))
"""
ENTRY = "  {0}: {{call: kernels:{0}, baseline: kernels:plain, shapes: [[[4, 8]]], input_classes: [normal]}}\n"
EXPECTED = {"past_the_end": "writes past the end", "compiled": None, "registered": "differs from its fake kernel"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="one that has the torch to try")
    python = parser.parse_args().python
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if python is None:
            dependencies = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]["dependencies"]
            oldest = next(each for each in dependencies if re.match(r"torch\b", each)).replace(">=", "==")
            subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
            python = str(folder / "venv/bin/python")
            subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-cache-dir", oldest, "numpy"], check=True)
        status = subprocess.run(opgauge_command("doctor", "--self-test", "--python", python), cwd=folder).returncode
        suite = "framework: torch\ndtypes: [float32]\nsearch: false\ngradients: false\nkernels:\n"
        files = {"kernels.py": KERNELS, "opgauge.yaml": suite + "".join(map(ENTRY.format, EXPECTED))}
        commit(folder / "kernels", files, "kernels")
        arguments = ["--repo", folder / "kernels", "--only", "accuracy", "--python", python]
        report, _ = opgauge("run", *arguments, cache=folder / "cache")
    found = {each["op"]: each["summary"] for each in report["findings"]}
    for kernel, words in EXPECTED.items():
        holds = words in found.get(kernel, "") if words else kernel not in found
        print(f"{'ok' if holds else 'FAILED':11}{found.get(kernel, f'{kernel} passes')}")
        status |= not holds
    sys.exit(status)


if __name__ == "__main__":
    main()
