"""Users' kernels, options and fallbacks on each framework."""

import subprocess
import sys

import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.progress import silent
from opgauge_runner.repro.reproduce import reproduce
from repositories import opgauge, suite_of, with_verdict

ONNX_MODEL = """
    from onnx import TensorProto, helper
    def exp(x):
        nodes = [helper.make_node("Constant", [], ["factor"], value_float=FACTOR),
                 helper.make_node("Exp", ["x"], ["e"]), helper.make_node("Mul", ["e", "factor"], ["y"])]
        graph = helper.make_graph(nodes, "exp", [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
                                  [helper.make_empty_tensor_value_info("y")])
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
"""
KERNELS = [
    ("jax", "compiled", "4x67/normal/grad0", "import jax.numpy as jnp\ndef exp(x): return jnp.exp(x) * FACTOR"),
    ("paddle", "static", "4x67/normal/grad0", "import paddle\ndef exp(x): return paddle.exp(x) * FACTOR"),
    ("onnxruntime", "eager", "2x3x5x11/normal", ONNX_MODEL),
    ("tvm", "eager", "2x3x5x11/normal", "from tvm import topi\ndef exp(x): return topi.exp(x) * FACTOR"),
]


def fallbacks(report):
    return {case.id: case.accuracy.head.fallback for case in report.cases if case.accuracy and case.accuracy.head}


@pytest.mark.parametrize(("framework", "mode", "case", "source"), KERNELS, ids=[each[0] for each in KERNELS])
def test_a_kernel_s_regression_is_found_and_reproduced(repository, framework, mode, case, source):
    repository.commit(source.replace("FACTOR", "1.0"), suite_of("exp", framework=framework, more=f"modes: [{mode}]\n"))
    repository.commit(source.replace("FACTOR", "1.001"))
    report = repository.compare(pattern=case)
    assert [each.accuracy.verdict for each in report.cases] == ["regressed"]
    script = reproduce(report, "exp", None, silent)  # which has tried it on both revisions
    assert "opgauge" not in script
    assert "from kernels import exp" in script


def test_an_onnx_node_s_defect_is_reproduced_on_two_elements(repository, tmp_path):
    repository.commit(suite="framework: onnxruntime\nops: [max]\ndtypes: [float32]\nchecks: [accuracy]")
    script = reproduce(repository.run(pattern="256x67/special"), "max", None, silent)
    (tmp_path / "reproducer.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "reproducer.py"], capture_output=True, text=True)
    assert (done.returncode, "expected nan" in done.stderr) == (1, True)
    assert next(line for line in script.splitlines() if line.startswith("    x = ")).count(",") == 3


def test_a_tvm_kernel_may_take_tensors_in_place_of_tensor_expressions(repository):
    source = "import numpy as np, tvm\ndef exp(x): return tvm.runtime.tensor(np.exp(x.numpy()))\ndef sin(x): x.nothing"
    repository.commit(source, suite_of("exp", "sin", framework="tvm"))
    exp, sin = repository.run(pattern="2x3x5x11").cases
    assert (exp.accuracy.verdict, sin.accuracy.head.fault) == ("passed", "exception")


@pytest.mark.parametrize("framework", ["jax", "onnxruntime", "paddle", "tvm"])
def test_a_slower_shape_is_timed_as_slower(repository, framework):
    repository.commit(suite=f"framework: {framework}\nops: [tanh]\nlatency: {{shapes: [[8], [2000, 256]]}}")
    small, large = (case.latency.head for case in repository.run(checks=("latency",)).cases)
    assert large.seconds > small.seconds
    assert large.bytes_per_second * large.seconds == pytest.approx(2 * 4 * 2000 * 256)


def test_jax_without_64_bit_types(repository):
    repository.commit(suite="framework: jax\nops: [take, argmax]\ndtypes: [float32, float64]\noptions: {x64: false}")
    report = repository.run(pattern="256x67*/large", checks=("accuracy",))
    assert {(case.dtype, case.accuracy.verdict) for case in report.cases} == {
        ("float32", "passed"),
        ("float64", "unsupported"),
    }


def test_onnx_runtime_s_stand_ins_for_a_kernel_are_reported(repository):
    suite = "framework: onnxruntime\nops: [sin]\ndtypes: [float32, float16]\n"
    repository.commit(suite=suite)
    assert fallbacks(repository.run(pattern="2x3x5x11")) == {
        "sin/float32/2x3x5x11/normal": None,
        "sin/float16/2x3x5x11/normal": "no kernel for this dtype; it ran as Cast, Sin, Cast",
    }
    # This provider comes with the CPU package, and has no kernel of its own.
    repository.commit(suite=suite + "options: {provider: azure}")
    assert set(fallbacks(repository.run(pattern="2x3x5x11")).values()) == {
        "AzureExecutionProvider has no kernel for it; it ran on the CPU"
    }


def test_torch_compile_s_own_defect_and_its_returns_to_eager_mode_are_reported(repository):
    source = """
        import torch
        def exp(x):
            torch._dynamo.graph_break()
            return torch.exp(x)
    """
    more = "modes: [eager, compiled]\nops: [expm1, matmul]\n"
    repository.commit(source, suite_of("exp", framework="torch", more=more))
    cases = [
        f"{op}/float32/{shapes}/tiny"
        for op, shapes in (("exp", "16x67"), ("expm1", "16x67"), ("matmul", "33x67,67x35"))
    ]
    report = repository.run(case_ids=frozenset([*cases, *(f"{case}/compiled" for case in cases)]))
    assert [case.id for case in with_verdict(report, "failed")] == ["expm1/float32/16x67/tiny/compiled"]
    found = {case_id.partition("/")[0]: text for case_id, text in fallbacks(report).items() if text}
    assert found.pop("exp").startswith("part of it ran eagerly, after a graph break")
    assert found == {"matmul": "Inductor generated no kernel, so eager mode's ran"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("framework: numpy\noptions: {target: llvm}", "there is no option 'target'; this framework has none"),
        ("framework: onnxruntime\noptions: {providers: cpu}", "this framework has provider, opset"),
        ("framework: onnxruntime\noptions: {provider: tpu}", "has no provider tpu, only .*CPUExecutionProvider"),
        ("framework: tvm\noptions: {target: nonsense}", "TVM refuses the target"),
        ("framework: paddle\ndevice: ipu", "built without IPU support"),
    ],
)
def test_a_setting_that_cannot_work_is_named(repository, settings, message):
    repository.commit(suite=f"{settings}\nops: [exp]")
    with pytest.raises(OpgaugeError, match=message):
        repository.run()


def test_a_missing_framework_is_answered_with_the_command_that_installs_it(repository, tmp_path, monkeypatch):
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/sitecustomize.py").write_text("import sys\nsys.modules['onnx'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hidden"))
    repository.commit(suite="framework: onnxruntime")
    done = opgauge("run", cwd=repository.path)
    assert done.returncode == 2
    assert "pip install onnx onnxruntime" in " ".join(done.stderr.split())
