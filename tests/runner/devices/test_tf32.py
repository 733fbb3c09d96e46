"""TF32, imitated on the CPU by dropping 13 bits of each factor wherever torch's switches say so."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from opgauge_runner.probe.backends.triton_tuning import has_tf32_dot

PRODUCTS = """
    import torch
    def cut(x): return (x.contiguous().view(torch.int32) & -8192).view(torch.float32) if x.dtype == torch.float32 else x
    def convolving(x, w): return cut(x) @ cut(w) if torch.backends.cudnn.allow_tf32 else x @ w
    def following(x, w): return x @ w if not torch.backends.cudnn.allow_tf32 else cut(x) @ cut(w)
    def dotting(x, w): return cut(x) @ cut(w)
    def coarser(x, w): return (x.to(torch.float8_e4m3fn).float() @ w)
"""


@pytest.mark.parametrize(("allowed", "wrong"), [("false", {"dotting", "coarser"}), ("true", {"coarser"})])
def test_the_bar_is_ieee_and_tf32_passes_only_where_it_is_allowed(repository, allowed, wrong):
    entry = "baseline: plain:convolving, shapes: [[[16, 64], [64, 16]]], input_classes: [normal, large], layouts: false"
    kernels = "".join(f"  {name}: {{call: kernels:{name}, {entry}}}\n" for name in ("following", "dotting", "coarser"))
    suite = f"framework: torch\ndtypes: [float32]\ngradients: false\nsearch: 1s\ntf32: {allowed}\nkernels:\n{kernels}"
    repository.commit(PRODUCTS, suite, {"plain.py": PRODUCTS + "    torch.backends.cudnn.allow_tf32 = True\n"})
    report = repository.run(checks=("accuracy",))
    found = {each.op: each.summary for each in report.findings}
    assert found.keys() == wrong
    assert [name for name in found if "TF32" in found[name]] == ["dotting"] * ("dotting" in wrong)


def test_a_commit_cannot_allow_itself_tf32(repository):
    suite = "framework: torch\ngradients: false\nkernels: {matmul: kernels:product}\n"
    repository.commit(PRODUCTS + "    product = torch.matmul", suite)
    repository.commit(PRODUCTS + "    product = dotting", suite + "tf32: true")
    report = repository.compare(checks=("accuracy",), pattern="float32/*/normal", search=0)
    assert "as from TF32" in report.findings[0].summary
    assert "The head changes tf32 from False to True; the base's is used." in report.notes


def test_triton_s_own_compiler_shows_whether_a_dot_uses_tf32(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "dots.py").write_text("""
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from opgauge_runner.probe.backends.triton_tuning import has_tf32_dot
@triton.jit
def square(x, PRECISION: tl.constexpr):
    at = x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    tl.store(at, tl.dot(tl.load(at), tl.load(at), input_precision=PRECISION))
for kind, precision in (("fp32", None), ("fp32", "ieee"), ("fp16", None)):
    source = triton.compiler.ASTSource(square, {"x": f"*{kind}", "PRECISION": "constexpr"}, {"PRECISION": precision})
    print(has_tf32_dot(triton.compile(source, GPUTarget("cuda", 80, 32))))
""")
    variables = os.environ | {"TRITON_CACHE_DIR": str(tmp_path), "TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, "dots.py"], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False", "False"], done.stderr
    assert not has_tf32_dot(None) and not has_tf32_dot(SimpleNamespace(asm={"amdgcn": ""}))


def test_jax_and_nvidia_s_libraries_are_told_to_keep_float32():
    script = """
import os, jax, onnxruntime
from opgauge_runner.probe.backends.jax_backend import JaxBackend
from opgauge_runner.probe.backends.onnx_backend import OnnxBackend
onnxruntime.get_available_providers = lambda: ["CUDAExecutionProvider"]
JaxBackend("cpu", 1), OnnxBackend("cuda", 1)
lowered = jax.jit(jax.numpy.matmul).lower(*[jax.numpy.eye(2)] * 2).as_text()
print("HIGHEST" in lowered, os.getenv("NVIDIA_TF32_OVERRIDE"))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True 0\n"
