"""Faults that are not in the values of one plain call, each beside a harmless twin. One comparison holds them all."""

import pytest
import yaml

from opgauge.suite import huge
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import Repository, suite_of, with_verdict

SHARED = """
import ctypes, torch

def store(out, values, before=0, after=0):
    padded = torch.nn.functional.pad(values.reshape(-1), (before, after))
    ctypes.memmove(out.data_ptr() - 4 * before, padded.data_ptr(), 4 * len(padded))
    return out

def with_backward(backward):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            context.twice = 2 * x
            return x * x
        @staticmethod
        def backward(context, upstream):
            return backward(context, upstream)
    return lambda x: Square.apply(x)

@torch.library.custom_op("tests::spill", mutates_args=())
def registered(x: torch.Tensor) -> torch.Tensor:
    return store(torch.empty(x.shape), x * x, after=1)

def cut(wide):
    return (wide.contiguous().view(torch.int32) & -65536).view(torch.float32).bfloat16()

def stochastic(wide):
    noise = torch.randint(65536, wide.shape, dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    return cut((wide.contiguous().view(torch.int32) + noise).view(torch.float32))

tuned, kept = set(), {}
def tuning(x):
    trials = 1 if x.shape in tuned else 3
    tuned.add(x.shape)
    return x * x * trials
"""
# By name: the head's kernel, and what its finding must say.
HEADS = {
    "past_the_end": ("lambda x: store(torch.empty(x.shape), x * x, after=1)", "past the end of a buffer"),
    "before_the_start": ("lambda x: store(torch.zeros(x.shape), x * x, before=2)", "before the start of a buffer"),
    "in_a_custom_op": ("lambda x: registered(x)", "past the end of a buffer"),
    "past_its_input": ("lambda x: store(y := x.contiguous(), y.clone(), after=1).square()", "past the end"),
    "unwritten": ("lambda x: x * x + 0 * torch.empty_like(x)", "NaN"),
    "reused": ("lambda x: torch.square(x, out=kept.setdefault(x.shape, torch.empty(x.shape)))", "an earlier call"),
    "first_call": ("tuning", "on some calls only"),
    "upstream": ("with_backward(lambda context, g: g.mul_(context.twice))", "changes its upstream gradient"),
    "saved_input": ("with_backward(lambda context, g: 2 * context.saved_tensors[0].data.mul_(g))", "second backward"),
    "second_backward": ("with_backward(lambda context, g: context.twice.mul_(g).clone())", "second backward"),
    "truncated": ("lambda x: cut(x.float() ** 2)", "a bias of -0."),
    "pads_its_output": ("lambda x: store(torch.empty(x.numel() + 1), x * x, after=1)[:-1].view(x.shape)", None),
    "grows_its_output": ("lambda x: torch.square(x, out=torch.empty(1).resize_(x.shape))", None),
    "caches_a_constant": ("lambda x: x * x * kept.setdefault('one', torch.ones(()))", None),
    "own_backward": ("with_backward(lambda context, g: context.twice * g)", None),
    "rounds_stochastically": ("lambda x: stochastic(x.float() ** 2)", None),
}


@pytest.fixture(scope="module")
def repository_of_all(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("state") / "library")
    kernels = {
        name: {
            "call": f"kernels:{name}",
            "op": "square",
            "dtypes": ["bfloat16" if "float()" in source else "float32"],
            "gradients": "backward" in source,
            "shapes": [[[16, 67]]],
            "layouts": False,
            "tolerance": {"ulp": 8},
        }
        for name, (source, _) in HEADS.items()
    }
    suite = {"framework": "torch", "checks": ["accuracy"], "input_classes": ["normal"], "kernels": kernels}
    repository.commit("".join(f"{name} = lambda x: x * x\n" for name in HEADS), yaml.safe_dump(suite))
    repository.commit(SHARED + "".join(f"{name} = {source}\n" for name, (source, _) in HEADS.items()))
    return repository


@pytest.fixture(scope="module")
def report(repository_of_all):
    return repository_of_all.compare()


@pytest.mark.parametrize("name", HEADS)
def test_each_fault_is_named_and_no_harmless_twin_is_flagged(report, name):
    summaries = [finding.summary for finding in report.findings if finding.op == name]
    words = HEADS[name][1]
    assert [words in summary for summary in summaries] == ([True] if words else []), summaries
    assert {each.op: each.forward for each in report.coverage}[name] > 0


@pytest.mark.parametrize(
    ("name", "shows"), [("past_the_end", "guards.damage()"), ("upstream", "upstream gradient was")]
)
def test_a_reproducer_keeps_what_shows_the_fault(report, name, shows):
    assert shows in reproduce(report, name, None, silent)  # it has been proven on both revisions


STATEFUL = """
import numpy as np
kept, calls = {}, []
def exp(x): return np.exp(x, out=kept.setdefault(("exp", x.shape), np.empty_like(x)))
def sin(x): return kept.setdefault(("sin", x.shape), np.sin(x)).copy()
def cos(x): return calls.append(0) or np.cos(x) * (1 + (len(calls) == 2))
def tanh(x): return [np.tanh(x)]
"""


def test_a_reproducer_keeps_the_sequence_of_calls(repository):
    ops = {"exp": "the second call changed", "sin": "def earlier0", "cos": "on call {count}", "tanh": "is wrapped"}
    repository.commit("from numpy import *", suite_of(*ops, more="input_classes: [normal, positive]\n"))
    repository.commit(STATEFUL)
    report = repository.compare(pattern="16x67")
    for op, shows in ops.items():
        script = reproduce(report, op, None, silent)
        assert shows in script
        assert "earlier1" not in script


LARGE_BACKWARD = """
import torch
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x.relu() * weight
    @staticmethod
    def backward(context, upstream):
        x, weight = context.saved_tensors
        by_x, by_weight = upstream * weight * (x > 0), (upstream.float() * x.relu().float()).sum(0).to(x.dtype)
        SLIP
        return by_x, by_weight
def scale(x, weight): return Scale.apply(x, weight)
"""


def test_a_gradient_is_checked_at_any_size(repository):
    slips = {"right": "", "zero": "by_weight.zero_()", "tail": "by_x[:, -1] = 0", "one": "by_x[17, 1000] += 1"}
    entry = {"reference": "references:scale", "shapes": [[[64, 2048], [2048]]], "layouts": False}
    kernels = {name: {"call": f"{name}:scale", **entry} for name in slips}
    suite = {"framework": "torch", "dtypes": ["float32", "bfloat16"], "input_classes": ["normal"], "kernels": kernels}
    files = {f"{name}.py": LARGE_BACKWARD.replace("SLIP", slip) for name, slip in slips.items()}
    files["references.py"] = "def scale(x, weight): return x.clip(0) * weight"
    repository.write(suite=yaml.safe_dump(suite), files=files)
    report = repository.run(checks=("accuracy",), pattern="grad0+1")
    failed = {(case.op, case.dtype) for case in with_verdict(report, "failed")}
    everywhere = {(name, dtype) for name in ("zero", "tail") for dtype in ("float32", "bfloat16")}
    assert failed == {*everywhere, ("one", "float32")}  # in bfloat16 one element drowns in the others' rounding
    assert all(each.gradients and not each.unjudged for each in report.coverage)


WRAPPING = """
import numpy as np
def relu(x):
    flat = x.reshape(-1)
    return np.maximum(flat[np.arange(flat.size) % LIMIT], 0).reshape(x.shape)
def softmax(x, axis=-1):
    e = np.exp(x.astype(float))
    if x.size > LIMIT and x.shape[-1] > 10_000:
        e[-1] = 1
    return (e / e.sum(axis, keepdims=True)).astype(x.dtype)
def running(x): return x.cumsum(0)
"""


def test_huge_inputs_show_an_offset_that_wraps_tall_or_wide(repository, monkeypatch):
    monkeypatch.setattr(huge, "ELEMENTS", 2**20 + 2**14)
    suite = suite_of("relu", "softmax", more="huge: true\n")
    suite += "  running: {call: 'kernels:running', reference: 'kernels:running', shapes: [[[8, 8]]]}\n"
    repository.commit(WRAPPING.replace("LIMIT", "2**40"), suite)
    repository.commit(WRAPPING.replace("LIMIT", "2**20"))
    report = repository.compare(pattern="rows=")
    verdicts = {"/".join(case.id.split("/")[:3:2]): case.accuracy.verdict for case in report.cases}
    assert verdicts.pop("softmax/61x64") == "same"
    assert [verdicts.pop(name) for name in ("relu/61x64", "relu/3x131072", "softmax/3x131072")] == ["regressed"] * 3
    assert {name.partition("/")[0] for name in verdicts} == {"running"}
    assert "does not repeat with the rows" in report.coverage[-1].reason
    assert "np.tile" in reproduce(report, "relu", None, silent)


def test_a_huge_case_that_does_not_fit_says_what_it_needs(repository):
    repository.write(WRAPPING.replace("LIMIT", "2**40"), suite_of("relu", more="huge: true\nmemory_limit_gb: 2\n"))
    report = repository.run(pattern="rows=")
    assert report.verdict == "error"
    assert {case.accuracy.reason for case in report.cases} == {
        "its operands and results need 17.3 GB, and the suite allows 2 GB"
    }
