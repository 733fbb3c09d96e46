import pytest

SUITE = """
framework: {}
dtypes: [float32]
gradients: false
input_classes: [normal]
search: 1s
kernels:
  double: {{call: "kernels:double", baseline: "plain:double", shapes: [[[length]]], sizes: {{length: [64]}}}}
"""
TORCH = """
import torch

@torch.compile(backend="eager", dynamic={})
def double(x):
    return x * 2
"""
JAX = """
import jax
import numpy as np

twice = jax.jit(lambda x: x * 2)

def double(x):
    padded = np.pad(np.asarray(x), (0, -len(x) % {}))
    return jax.device_put(np.asarray(twice(padded))[: len(x)])
"""
TRITON = """
import torch
import triton
import triton.language as tl

@triton.jit
def twice(source, target, length{}, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, mask=at < length) * 2, mask=at < length)

def double(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    twice[(1,)](x, out, x.numel(), triton.next_power_of_2(x.numel()))
    return out
"""


@pytest.mark.parametrize(
    ("framework", "base", "head", "compiler"),
    [
        ("torch\nchecks: [latency]", TORCH.format(None), TORCH.format(False), "torch.compile"),
        ("jax\nchecks: [latency]", JAX.format(256), JAX.format(1), "jax.jit"),
        ("torch\nvariables: {TRITON_INTERPRET: '1'}", TRITON.format(""), TRITON.format(": tl.constexpr"), "length=73"),
    ],
    ids=["torch", "jax", "triton"],
)
def test_compiling_again_for_each_size_is_a_finding_unless_the_base_did(repository, framework, base, head, compiler):
    repository.commit(base, SUITE.format(framework), {"plain.py": "def double(x):\n    return x * 2\n"})
    repository.commit(head)
    # Each unlisted size would be compiled too, in every process that times it.
    report = repository.compare(case_ids=frozenset(f"double/float32/64/{each}" for each in ("timed", "normal")))
    (case,) = [each for each in report.cases if each.latency and each.latency.compilations]
    assert (report.verdict, case.latency.compilations.base, case.latency.compilations.head) == ("regressed", 0, 3)
    assert "length = 69, 71, 73" in case.latency.reason
    assert compiler in case.latency.reason
    if "TRITON" in framework:
        assert report.findings[0].summary.endswith("compiles again for each new size (3 times for 3 sizes, was 0)")
        repository.commit(head.replace("* 2,", "* 2.0,"))
        assert repository.compare().verdict == "passed"
