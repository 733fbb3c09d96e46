"""Faults that hide behind a default, a module's mode, a constant parameter or one row of many."""

import pytest
import yaml

from repositories import Repository

SOURCE = """
import torch
from torch import nn
from torch.nn import functional as F

def scaled(x, scale=1.0, dim=-1): return torch.softmax(x * scale, dim)
def ignores_scale(x, scale=1.0, dim=-1): return torch.softmax(x, dim)
def ignores_dim(x, scale=1.0, dim=-1): return torch.softmax(x * scale, -1)
def takes_neither(x): return torch.softmax(x, -1)
def refuses_both(x, scale=1.0, dim=-1):
    assert (scale, dim) == (1, -1)
    return torch.softmax(x, -1)

def act(x, kind="silu"):
    return x.relu() if kind == "relu" else F.silu(x)
def ignores_kind(x, kind="silu"): return F.silu(x)

class Norm(nn.BatchNorm1d):
    def __init__(self): super().__init__(16)
class RightNorm(Norm): pass
class IgnoresStatistics(Norm):
    def forward(self, x):
        return super().forward(x) if self.training else x * (1 + self.eps) ** -0.5 * self.weight + self.bias

class Layer(nn.LayerNorm):
    def __init__(self): super().__init__(16)
class Renamed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(1, 16)), nn.Parameter(torch.zeros(1, 16))
    def forward(self, x): return F.layer_norm(x, (16,)) * self.gamma[0] + self.beta[0]
class IgnoresWeight(Renamed):
    def forward(self, x): return F.layer_norm(x, (16,)) + self.beta[0]
class Stateless(nn.Module):
    def forward(self, x): return F.layer_norm(x, (16,))

def drop(x): return F.dropout(x, 0.5)
def right_drop(x): return 2 * x * (torch.rand_like(x) < 0.5)
def loses_a_row(x):
    y = right_drop(x)
    y[1001:1002] = 0
    return y

def product(x, w): return x * w
def right_product(x, w): return w * x
def masked(x, mask, scale): return (x * mask).sum(-1) * scale
def ignores_mask(x, mask, scale): return x.sum(-1) * scale
def ignores_one(x, mask, scale): return (x * mask).sum(-1)
def neutral(): yield (torch.randn(8, 16), torch.ones(8, 16, dtype=torch.bool), 1.0), {}
def gather(x, order): return x[order]
def needs_a_permutation(x, order): return torch.zeros_like(x).index_copy(0, order.argsort(), x)
def permuted(rows=8): yield (torch.randn(rows, 16), torch.randperm(rows)), {}
def marks_x(): yield (torch.randn(8, 16, requires_grad=True), torch.randn(16)), {}
"""
OWN = {"share_parameters": False, "search": False}
RANDOM = {"shapes": [[[1100, 32]]], "search": False, "layouts": False}
# By the kernel's name: its baseline, the rest of its entry, and what its finding says.
KERNELS = {
    "ignores_scale": ("scaled", {}, "scale=0.5"),
    "ignores_dim": ("scaled", {}, "dim=0"),
    "takes_neither": ("scaled", {}, None),
    "refuses_both": ("scaled", {}, None),
    "ignores_kind": ("act", {}, "kind=relu"),
    "RightNorm": ("Norm", {}, None),
    "IgnoresStatistics": ("Norm", {}, "eval=True"),
    "Renamed": ("Layer", OWN, None),
    "IgnoresWeight": ("Layer", OWN, "ordinary inputs"),
    "Stateless": ("Layer", OWN, None),
    "right_drop": ("drop", RANDOM, None),
    "loses_a_row": ("drop", RANDOM, "another distribution"),
    "ignores_mask": ("masked", {"examples": "all:neutral", "shapes": None}, "masked"),
    "ignores_one": ("masked", {"examples": "all:neutral", "shapes": None}, "scale=0.5"),
    "needs_a_permutation": ("gather", {"examples": "all:permuted", "shapes": None}, None),
    "right_product": ("product", {"examples": "all:marks_x", "shapes": None, "gradients": True, "search": False}, None),
}
COMMON = {"framework": "torch", "dtypes": ["float32"], "checks": ["accuracy"], "gradients": False}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    kernels = {}
    for name, (baseline, more, _) in KERNELS.items():
        entry = {"call": f"all:{name}", "baseline": f"all:{baseline}", "shapes": [[[8, 16]]], **more}
        kernels[name] = {key: value for key, value in entry.items() if value is not None}
    repository = Repository(tmp_path_factory.mktemp("defaults") / "library")
    suite = yaml.safe_dump({**COMMON, "input_classes": ["normal"], "kernels": kernels})
    repository.commit(suite=suite, files={"all.py": SOURCE})
    return repository.run()


@pytest.mark.parametrize("name", KERNELS)
def test_the_verdict(report, name):
    found, saying = [each.summary for each in report.findings if each.op == name], KERNELS[name][2]
    assert [saying in each for each in found] == [True] if saying else not found
    assert next(each for each in report.coverage if each.op == name).forward


@pytest.mark.parametrize(("name", "saying"), [("Stateless", "weight, bias stayed"), ("right_product", "grad w")])
def test_what_could_not_be_varied_is_told(report, name, saying):
    assert saying in next(each for each in report.coverage if each.op == name).reason


def test_a_lossy_kernel_may_saturate_from_the_start_and_may_not_begin_to(repository):
    entry = {"call": "kernels:cast", "reference": "numpy:positive", "tolerance": {"sqnr": 30}, "shapes": [[[16, 64]]]}
    suite = yaml.safe_dump({**COMMON, "framework": "numpy", "kernels": {"cast": entry}})
    for source in ("x", "x.clip(-8, 8)"):
        repository.commit(suite=suite, files={"kernels.py": f"def cast(x): return {source}.astype('f2').astype('f4')"})
    assert "large" in repository.compare().findings[0].summary
    first = repository.run()
    assert first.verdict == "passed"
    assert "tried only against a base" in first.coverage[0].reason
