"""Every kind of fault gets one verdict, however its kernel is named, and in `run`, `compare` and `check` alike."""

import pytest
import yaml

from opgauge_runner.check import check
from repositories import Repository

PLAIN = """
import ctypes, numpy as np, torch

def softmax(x): return torch.softmax(x, -1)
def in_numpy(x): return (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True)
def examples(): yield (torch.randn(8, 64, requires_grad=True),), {}
def builder(rows=8, width=64): yield (torch.randn(rows, width, requires_grad=True),), {}
class Softmax(torch.nn.Module):
    def forward(self, x): return softmax(x)

def normalised(e, terms=None): return e / e[..., :terms].sum(-1, keepdim=True)
def shifted(x): return torch.exp(x - x.amax(-1, keepdim=True).detach())
def with_backward(backward, x):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return softmax(x)
        @staticmethod
        def backward(context, upstream):
            y = backward(*context.saved_tensors)
            return y * (upstream - (upstream * y).sum(-1, keepdim=True))
    return Function.apply(x)
def spilling(x):
    ctypes.memset(torch.empty(x.shape).data_ptr() + 4 * x.numel(), 0, 4)
    return softmax(x)
"""
RIGHT = "normalised(shifted(x))"
# By name: the kernel, and whether it is wrong.
KINDS = {
    "rewritten": ("torch.exp(torch.log_softmax(x.double(), -1)).float()", False),
    "own_backward": ("with_backward(softmax, x)", False),
    "states_its_limits": (f"{RIGHT} if x.is_contiguous() and x.shape[-1] % 64 == 0 else int('no')", False),
    "no_shift": ("normalised(torch.exp(x))", True),
    "in_half": ("softmax(x).half().float()", True),
    "drops_a_tail": ("normalised(shifted(x), max(x.shape[-1] // 32 * 32, 1))", True),
    "assumes_packed_rows": ("softmax(x.as_strided(x.shape, x.contiguous().stride()) if x.stride(0) else x)", True),
    "loses_a_nan": ("softmax(x.where(~x.isnan(), 0))", True),
    "gradient_on_large_inputs": ("with_backward(lambda x: softmax(x.clamp(-30, 30)), x)", True),
    "writes_its_input": (f"[{RIGHT}, x.data.zero_()][0]", True),
    "stores_past_the_end": ("spilling(x)", True),
}  # fmt: skip
SHAPES = {"shapes": [[[8, 64]]]}
# By name: what the kernel is called, and the rest of its entry.
ROUTES = {
    "op": ("kernel", {"op": "softmax", **SHAPES}),
    "reference": ("kernel", {"reference": "plain:in_numpy", **SHAPES}),
    "baseline": ("kernel", {"baseline": "plain:softmax", **SHAPES}),
    "examples": ("kernel", {"baseline": "plain:softmax", "examples": "plain:examples"}),
    "builder": ("kernel", {"baseline": "plain:softmax", "examples": "plain:builder"}),
    "module": ("Kernel", {"baseline": "plain:Softmax", **SHAPES}),
}
# By name: the kernel, its baseline, and the other arguments of `check`.
CHECKED = {
    "shapes": ("kernel", "softmax", {"shapes": [[[8, 64]]]}),
    "module": ("Kernel", "Softmax", {"examples": "examples"}),
}


def module(expression):
    kernel = "class Kernel(torch.nn.Module):\n    def forward(self, x): return kernel(x)\n"
    return f"{PLAIN}\ndef kernel(x): return {expression}\n{kernel}"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("routes") / "library")
    kernels = {
        f"{kind}_by_{route}": {"call": f"{kind}:{name}", **entry}
        for kind in KINDS
        for route, (name, entry) in ROUTES.items()
    }
    suite = yaml.safe_dump({"framework": "torch", "dtypes": ["float32"], "checks": ["accuracy"], "kernels": kernels})
    # A limit that the base did not have would be a regression.
    earlier = {kind: module(source if "limits" in kind else RIGHT) for kind, (source, _) in KINDS.items()}
    repository.commit(suite=suite, files={"plain.py": PLAIN} | {f"{kind}.py": text for kind, text in earlier.items()})
    repository.commit(files={f"{kind}.py": module(source) for kind, (source, _) in KINDS.items()})
    return repository


@pytest.fixture(scope="module", params=["run", "compare"])
def report(request, library):
    return getattr(library, request.param)()


@pytest.mark.parametrize("kind", KINDS)
def test_in_a_suite(report, kind):
    found = {finding.op: finding.summary for finding in report.findings}
    judged = {each.op for each in report.coverage if each.forward and each.gradients and not each.missing}
    names = [f"{kind}_by_{route}" for route in ROUTES]
    assert {name: name in found for name in names} == dict.fromkeys(names, KINDS[kind][1]), found
    assert judged >= set(names)


@pytest.mark.parametrize("route", CHECKED)
@pytest.mark.parametrize("kind", KINDS)
def test_in_check(library, kind, route):
    name, baseline, options = CHECKED[route]
    report = check(
        f"{library.path / kind}.py:{name}", f"{library.path}/plain.py:{baseline}", only="accuracy", **options
    )
    assert report.exit_status == KINDS[kind][1], (report.findings, report.reason)
