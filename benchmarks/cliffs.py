"""Slowdowns planted at sizes that the suite does not list, and rewrites that plant none. All are model-written."""

import argparse
import statistics
import tempfile
from pathlib import Path

from support import commit, opgauge

SUITE = """
framework: {framework}
dtypes: [float32]
gradients: false
kernels:
  op: {{call: "kernels:op", baseline: "plain:op", shapes: [{shapes}], sizes: {sizes}}}
"""
# The framework, its arguments, the plain expression, the shapes and the listed sizes.
KERNELS = {
    "rms_norm": (
        "torch", "x, w", "x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w",
        "[[rows, width], [width]]", "{rows: [8, 256], width: [1024]}",
    ),
    "softmax": ("torch", "x", "torch.softmax(x, -1)", "[[rows, width]]", "{rows: [64], width: [256, 8192]}"),
    "swiglu": (
        "torch", "x, y", "torch.nn.functional.silu(x) * y",
        "[[rows, width], [rows, width]]", "{rows: [4, 512], width: [512]}",
    ),
    "linear": ("torch", "x, w", "x @ w", "[[m, k], [k, n]]", "{m: [1, 256], k: [256], n: [128]}"),
    "scale": ("numpy", "x", "x * 0.5", "[[rows, width]]", "{rows: [16, 512], width: [512]}"),
    "row_sums": ("numpy", "x", "x.sum(-1)", "[[rows, width]]", "{rows: [256], width: [64, 4096]}"),
}  # fmt: skip
_BY_ROWS = "torch.stack([torch.softmax(row, -1) for row in x.reshape(-1, x.shape[-1])]).reshape(x.shape)"
_WIDE_NORM = "(x.double() * torch.rsqrt(x.double().square().mean(-1, keepdim=True) + 1e-6) * w).to(x.dtype)"
_PADDED = "torch.nn.functional.pad(x, (0, -x.shape[-1] % 8))"
# The kernel, the condition under which the base and the head take the slow way, and that way.
PLANTED = {
    "odd width in float64": ("rms_norm", None, "x.shape[-1] % 2", _WIDE_NORM),
    "unaligned width row by row": ("softmax", None, "x.shape[-1] % 8 and x.numel()", _BY_ROWS),
    "unaligned width padded": (
        "swiglu", None, "x.shape[-1] % 8", f"torch.nn.functional.silu({_PADDED})[..., : x.shape[-1]].contiguous() * y",
    ),
    "odd rows in float64": (
        "linear", None, "x.ndim == 2 and len(x) > 1 and len(x) % 2", "(x.double() @ w.double()).to(x.dtype)",
    ),
    "width's threshold lowered": (
        "softmax", "x.shape[-1] > 4096", "x.shape[-1] > 1024", "torch.softmax(x.double(), -1).to(x.dtype)",
    ),
    "rows' threshold raised": ("rms_norm", "len(x) < 16", "len(x) < 192", _WIDE_NORM),
    "elements' threshold lowered": (
        "row_sums", "x.size > 2**19", "x.size > 2**16", "numpy.cumsum(x, -1, 'float64')[..., -1].astype(x.dtype)",
    ),
    "copy of a strided input": ("scale", None, "not x.flags.c_contiguous", "numpy.ascontiguousarray(x) * 0.5"),
    "copy before a sum": ("row_sums", None, "not x.flags.c_contiguous", "numpy.ascontiguousarray(x).sum(-1)"),
    "copies before a norm": (
        "rms_norm", None, "not x.is_contiguous()",
        "x.contiguous() * torch.rsqrt(x.contiguous().square().mean(-1, keepdim=True) + 1e-6) * w",
    ),
}  # fmt: skip


def source(kernel, condition=None, slow=None):
    framework, arguments, expression = KERNELS[kernel][:3]
    branch = f"    if {condition or 'x is None'}:\n        return {slow}\n" if slow else ""
    return f"import {framework}\n\ndef op({arguments}):\n{branch}    return {expression}\n"


def repository(folder, kernel, base, head):
    framework, _, _, shapes, sizes = KERNELS[kernel]
    suite = SUITE.format(framework=framework, shapes=shapes, sizes=sizes)
    commit(folder, {"opgauge.yaml": suite, "plain.py": source(kernel), "kernels.py": base}, "base")
    commit(folder, {"kernels.py": head}, "head")
    return folder


def compare(folder, cache, *options):
    return opgauge("compare", "base", "head", "--repo", folder, "--only", "latency", *options, cache=cache)


def planted(temporary, cache):
    found = 0
    for number, (name, (kernel, before, after, slow)) in enumerate(PLANTED.items()):
        folder = repository(temporary / f"p{number}", kernel, source(kernel, before, slow), source(kernel, after, slow))
        report, seconds = compare(folder, cache)
        cliffs = [each for each in report["cases"] if each.get("searched") and each["latency"]["verdict"] == "slower"]
        found += bool(cliffs)
        worst = max(cliffs, key=lambda each: each["latency"]["ratio"], default=None)
        causes = [cause["name"] for each in cliffs for cause in each["latency"]["causes"]]
        told = f"{worst['latency']['ratio']:.1f}× in {worst['id']}; cause: {causes[:1]}" if worst else "MISSED"
        print(f"{name}: {told} ({seconds:.0f} s)", flush=True)
    print(f"found {found} of {len(PLANTED)}")


def identical(temporary, cache, runs):
    """The head does the same work on a changed line, since a kernel that runs none is not timed at unlisted sizes."""
    folders = [
        repository(temporary / name, name, source(name), source(name).rstrip() + "  # as before\n") for name in KERNELS
    ]
    results = [compare(folders[run % len(folders)], cache, "--seed", run) for run in range(runs)]
    flagged = [each["summary"] for report, _ in results for each in report["findings"]]
    timed = sum(each.get("searched_timed", 0) for report, _ in results for each in report["coverage"])
    assert timed >= runs
    print(f"identical code: {len(flagged)} of {runs} runs flagged, in {timed} unlisted calls", *flagged, sep="\n  ")
    with_them, without = (
        statistics.fmean(seconds for _, seconds in own)
        for own in (results[-len(folders) :], [compare(each, cache, "--search", "off") for each in folders])
    )
    print(f"a comparison of latency alone took {with_them:.1f} s, and {without:.1f} s without unlisted sizes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["planted", "identical"], choices=["planted", "identical"])
    parser.add_argument("--runs", type=int, default=40, help="of identical code")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        cache = Path(temporary, "cache")
        if "planted" in options.parts:
            planted(Path(temporary), cache)
        if "identical" in options.parts:
            identical(Path(temporary), cache, options.runs)


if __name__ == "__main__":
    main()
