"""One repository of torch kernels, right in its first commit and each with a fault in its second."""

import pytest

from opgauge_runner.audit.auditing import audit_suite
from opgauge_runner.job import Job
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import Repository, with_verdict

PLAIN = """
import torch, torch.nn.functional as F

def norm(x, weight, eps=1e-6):
    wide = x.to(torch.float32)
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)

def rotate(pair, tables, positions, scale=1.0, mask=None):
    cos, sin = tables["cos"][positions], tables["sin"][positions]
    q, k = (x * cos + torch.cat([-x[..., 8:], x[..., :8]], -1) * sin for x in pair)
    return {"q": q * scale, "rest": (k if mask is None else k * mask, len(positions), None)}

def rotate_examples():
    angles = torch.rand(40, 16)
    tables = {"cos": angles.cos(), "sin": angles.sin()}
    q, k = (torch.randn(2, 9, 3, 16).transpose(1, 2).requires_grad_() for _ in range(2))
    yield ([q, k], tables, torch.arange(9) + 5), {"scale": 0.5}
    yield ([q, k], tables, torch.arange(9)), {"mask": torch.rand(9, 16) > 0.5}

class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.norm = torch.nn.Linear(width, width), torch.nn.BatchNorm1d(width)
    def forward(self, x):
        return F.silu(self.norm(self.up(x)))

def dropout(x, p=0.1):
    return F.dropout(x, p)
"""
RIGHT = """
import plain, torch

def norm(x, weight, eps=1e-6):
    wide = x.float()
    return (wide / ((wide * wide).sum(-1, keepdim=True) / x.shape[-1] + eps).sqrt() * weight.float()).to(x.dtype)

def rotate(pair, tables, positions, scale=1.0, mask=None):
    cos, sin = (tables[name].detach().index_select(0, positions) for name in ("cos", "sin"))
    sign = torch.arange(16).ge(8) * 2 - 1
    q, k = (torch.addcmul(x * cos, x.roll(8, -1) * sign, sin) for x in pair)
    return {"rest": [k if mask is None else k.where(mask, 0), len(positions), None], "q": q * scale}

class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.up = torch.nn.BatchNorm1d(width), torch.nn.Linear(width, width)
    def forward(self, x):
        y = self.norm(x @ self.up.weight.T + self.up.bias)
        return y * torch.sigmoid(y)

def dropout(x, p=0.1):
    return torch.where(torch.rand(x.shape) < p, 0, x / (1 - p))
"""
SLIPS = {
    "wide = x.float()": "wide = x.half().float()",
    "index_select(0, positions)": "narrow(0, 0, len(positions))",
    "x @ self.up.weight.T": "x @ self.up.weight.T.detach()",
    "x / (1 - p)": "x",
}
SUITE = """
framework: torch
dtypes: [float32]
checks: [accuracy]
kernels:
  norm:
    call: kernels:norm
    baseline: plain:norm
    shapes: [[[16, 96], [96]]]
    dtypes: [float32, bfloat16]
    layouts: false
  rotate: {call: "kernels:rotate", baseline: "plain:rotate", examples: "plain:rotate_examples", input_classes: normal}
  block: {call: "kernels:Block", baseline: "plain:Block", init: {width: 16}, shapes: [[[33, 16]]], layouts: false}
  dropout: {call: "kernels:dropout", baseline: "plain:dropout", random: true, shapes: [[[32, 64]]], layouts: false}
"""
KERNELS = ["norm", "rotate", "block", "dropout"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("baselines") / "library")
    repository.commit(RIGHT, SUITE, {"plain.py": PLAIN})
    wrong = RIGHT
    for right, slip in SLIPS.items():
        assert right in wrong
        wrong = wrong.replace(right, slip)
    repository.commit(wrong)
    return repository


@pytest.fixture(scope="module")
def comparison(library):
    return library.compare()


def ops_with(report, verdict):
    return {case.op for case in with_verdict(report, verdict)}


def test_right_kernels_pass_their_first_run(library):
    report = library.measure("HEAD~1", None).report
    assert report.verdict == "passed", report.findings
    covered = {each.op: each for each in report.coverage}
    assert all(covered[name].forward and covered[name].gradients for name in KERNELS)
    ids = [case.id for case in report.cases]
    # An example keeps its layout, and only what requires a gradient has one.
    assert any("/given/scale=0.5/swap1-2,swap1-2," in each and each.endswith("/grad0+1") for each in ids)
    assert "block/float32/33x16/normal/grad0+parameters" in ids


def test_each_fault_fails_a_first_run(library):
    assert ops_with(library.measure("HEAD", None).report, "failed") == set(KERNELS)


def test_each_fault_is_a_regression(comparison):
    assert ops_with(comparison, "regressed") == set(KERNELS)
    regressed = with_verdict(comparison, "regressed")
    assert all(case.id.endswith("parameters") for case in regressed if case.op == "block")


def test_a_reproducer_builds_the_module(comparison):
    script = reproduce(comparison, "block", None, silent)  # which has seen it fail on the head and pass on the base
    assert "kernel(width=16)" in script
    assert "opgauge" not in script


def test_audit_finds_the_cases_able_to_fail(library):
    audit = audit_suite(Job("HEAD~1", None, str(library.path), checks=("accuracy",), pattern="float32"), silent)
    assert {each.op: each.through for each in audit.ops} == {name: [] for name in KERNELS} | {
        "rotate": ["NaN read as 0"]
    }
    assert all("zeros" in each.caught for each in audit.ops)


def test_a_broken_baseline_costs_only_its_own_kernel(repository):
    source = """
        import torch
        def double(x): return 2 * x
        def raises(x): raise KeyError("no table")
        def narrow(x): return x.view(torch.int32).view(4, 8).view(torch.float32)
        def column(x): return 2 * x[:, :1]
        def constant(x): return (x - x.mean(1, keepdim=True)).mean(1) + 1
        class Named(torch.nn.Linear):
            def __init__(self): super().__init__(8, 8)
        class Unbiased(torch.nn.Linear):
            def __init__(self): super().__init__(8, 8, bias=False)
    """
    pairs = {name: ("double", name) for name in ("double", "raises", "narrow", "column", "absent")}
    pairs |= {"constant": ("constant", "constant"), "module": ("Unbiased", "Named")}
    suite = "framework: torch\ndtypes: float32\ngradients: false\ninput_classes: normal\nchecks: accuracy\nkernels:\n"
    for name, (call, baseline) in pairs.items():
        suite += f"  {name}: {{call: 'kernels:{call}', baseline: 'kernels:{baseline}', shapes: [[[4, 8]]]}}\n"
    repository.commit(source, suite)
    report = repository.run()
    assert "shape [4, 8], expected [4, 1]" in with_verdict(report, "failed")[0].accuracy.reason
    assert ops_with(report, "failed") == {"column", "module"}
    assert (
        "it lacks bias" in next(each for each in with_verdict(report, "failed") if each.op == "module").accuracy.reason
    )
    assert ops_with(report, "passed") == {"double"}
    reasons = {each.op: each.reason for each in report.coverage}
    causes = {
        "raises": "kernels:raises raised KeyError: 'no table'",
        "narrow": "cannot run in float64",
        "absent": "has no attribute 'absent'",
        "constant": "cannot tell a right kernel from a stub",
    }
    assert {name: reasons[name] for name, cause in causes.items() if cause not in reasons[name]} == {}


MODEL_CODE = """
import math, torch
def rms_norm(x, weight, eps=1e-6):
    wide = x.to(torch.float32)
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)
def silu(x): return x * torch.sigmoid(x)
def gelu(x): return x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))
def softmax(x, axis=-1):
    e = torch.exp(x.float() - x.float().amax(axis, keepdim=True))
    return (e / e.sum(axis, keepdim=True)).to(x.dtype)
def layer_norm(x, weight, bias, eps=1e-5):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    return (centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + eps) * weight + bias).to(x.dtype)
def attention(q, k, v):
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
    return torch.softmax(scores, -1, dtype=torch.float32).to(q.dtype) @ v
def quick_gelu(x): return x * torch.sigmoid(1.702 * x)
def half_silu(x): return silu(x.half()).to(x.dtype)
"""


def test_a_catalogue_kernel_is_held_to_the_frameworks_own_op(repository):
    names = ("rms_norm", "silu", "gelu", "softmax", "layer_norm", "attention")
    suite = "framework: torch\ndtypes: [float32, bfloat16]\nchecks: accuracy\ngradients: false\nkernels:\n"
    suite += "".join(f"  {name}: {{call: 'kernels:{name}', layouts: false}}\n" for name in names)
    others = {"quick": ("kernels:quick_gelu", "gelu"), "half": ("kernels:half_silu", "silu")}
    others["own"] = ("torch.nn.functional:gelu", "gelu")
    suite += "".join(
        f"  {name}: {{call: '{call}', op: {op}, dtypes: float32}}\n" for name, (call, op) in others.items()
    )
    repository.commit(MODEL_CODE, suite)
    report = repository.run()
    assert {finding.op for finding in report.findings} == set(others)
    tail = next(case.accuracy for case in report.cases if case.id == "gelu/float32/16x67/negative")
    assert (tail.excused_by, tail.head.max_error > 1000) == ("as_good_as_plain", True)  # 1 + erf cancels in torch too
