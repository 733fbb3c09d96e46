"""Devices that plug into a framework. The Ascend and IPU tests end at the vendor's calls, which stand-ins answer."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from opgauge.errors import OpgaugeError
from repositories import opgauge, strict_json, with_verdict

TOYCHIP = Path(__file__).parents[3] / "examples" / "toychip"
CHIP = """
    import numpy as np

    class upload:
        def __init__(self, array): self.download = np.array(array).copy

    def exp(x): return upload(np.exp(np.minimum(x.download(), 80)))
    def sum(x, axis): return upload(x.download().sum(axis, float).astype("float32"))
"""
ASCEND = """
    import sys, time, types, torch, npu_device

    __version__, npu = "stand-in", torch.npu
    npu.config, npu.utils = types.SimpleNamespace(), types.SimpleNamespace(is_support_inf_nan=lambda: True)
    npu.matmul = npu.conv = types.SimpleNamespace(allow_hf32=False)
    npu.is_bf16_supported = lambda: False

    class Event:
        def __init__(self, enable_timing): pass
        def record(self): self.at = time.perf_counter()
        def elapsed_time(self, end): return 1e3 * (end.at - self.at)
    npu.Event = Event

    def npu_format_cast(tensor, storage_format):
        cast = tensor.cpu().to("npu")
        cast.storage_format = storage_format if getattr(npu.config, "allow_internal_format", False) else 2
        if cast.storage_format == 29:  # so that the report shows which cases were cast to it
            cast.copy_(cast.cpu() + 1)
        return cast

    def get_npu_format(tensor): return tensor.storage_format
"""
IPU = """
import json, numpy
import paddle
from opgauge.calls.call import Operand
from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.oracles.catalogue import framework_op
from opgauge_runner.probe.backends.paddle_backend import PaddleBackend
from opgauge_runner.probe.calls import run_call
from opgauge_runner.probe.functions import Functions

class Strategy(dict):
    set_graph_config = set_precision_config = dict.update

class Compiled:
    def __init__(self, program, ipu_strategy):
        self.program, self.strategy = program, ipu_strategy
    def compile(self, fed, fetched):
        block = self.program.global_block()
        op = block.ops[-1]
        shapes = [block.var(op.input(name)[0]).shape for name in "XY"]
        seen.update(self.strategy, op=op.type, axis=op.attr("axis"), shapes=shapes, dtype=str(block.var(fed[0]).dtype))
        compiled.append(self.program)
        return self.program

compiled, run = [], paddle.static.Executor.run
def run_the_last(executor, program, *arguments):  # the IPU holds one graph, whichever is asked for
    return run(executor, compiled[-1] if program in compiled else program, *arguments)
paddle.static.Executor.run = run_the_last

paddle.is_compiled_with_ipu, paddle.set_device, paddle.IPUPlace = lambda: True, print, paddle.CPUPlace
paddle.static.IpuStrategy, paddle.static.IpuCompiledProgram = Strategy, Compiled
backend, found = PaddleBackend("ipu", 1), {}
for dtype, mode in (("float32", "static"), ("float16", "static"), ("float64", "static"), ("float32", "eager")):
    operands = Operand(dtype, (2, 3, 4, 5)), Operand(dtype, (3, 4, 1))
    trial = Trial.of(Case(framework_op("maximum"), dtype, operands, "normal", mode=mode, options={"legacy_axis": 1}), 0)
    seen = found[f"{dtype} {mode}"] = {}
    try:
        call = trial.case.call
        output = run_call(backend, Functions(backend, {}, []).resolve(call), call, trial.tensors).arrays["out"]
        seen["right"] = bool((output.data == trial.inputs[0].clip(trial.inputs[1][:, None])).all())
    except Exception as error:
        seen["error"] = str(error)
functions, found["back to the first"] = Functions(backend, {}, []), []
for name, shape in (("maximum", (5,)), ("maximum", (6,)), ("maximum", (5,)), ("minimum", (5,)), ("maximum", (5,))):
    trial = Trial.of(Case(framework_op(name), "float32", (Operand("float32", shape),) * 2, "normal", mode="static"), 0)
    seen = {}
    output = run_call(backend, functions.resolve(trial.case.call), trial.case.call, trial.tensors).arrays["out"]
    found["back to the first"].append(bool((output.data == getattr(numpy, name)(*trial.inputs)).all()))
found["survives a fork"] = [backend.survives_fork(name) for name in ("cpu", "gpu:0", "cuda")]
print(json.dumps(found))
"""


def test_a_vendor_s_package_goes_through_a_whole_job(tmp_path, monkeypatch):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "packages", TOYCHIP], check=True, capture_output=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    (tmp_path / "work").mkdir()
    done = opgauge("run", "--suite", TOYCHIP / "opgauge.yaml", "--json", cwd=tmp_path / "work")
    report = strict_json(done.stdout)
    assert done.returncode == 1
    assert (report["hardware"]["accelerator"], report["head"]["software"]["toychip firmware"]) == ("Toychip T1", "1.0")
    assert [(finding["op"], finding["rank"]) for finding in report["findings"]] == [("relu", "extreme")]
    scores = {case["id"]: case["accuracy"]["head"] for case in report["cases"] if case["accuracy"]}
    assert scores["relu/float32/4x67/normal/grad0"]["within_tolerance"]
    assert "fallback" not in scores["add/float32/16x67/normal"]
    assert scores["sin/float32/16x67/normal"]["fallback"] == "aten::sin ran on the CPU"
    assert [case["latency"]["verdict"] for case in report["cases"] if case["latency"]] == ["measured"] * 5

    (tmp_path / "report.json").write_text(done.stdout)
    script = opgauge("repro", tmp_path / "report.json", "relu", cwd=tmp_path / "work").stdout
    assert "import toychip.device" in script
    assert "nan" in next(line for line in script.splitlines() if line.startswith("    x = "))


def test_the_manual_s_backend_for_a_runtime_of_its_own_works(repository, tmp_path, monkeypatch):
    page = (TOYCHIP.parents[1] / "docs/guides/own-backend.md").read_text()
    files = {
        "chip_backend.py": page.split("```python\n")[-1].partition("```")[0],
        "chip.py": textwrap.dedent(CHIP),
        "chip-1.dist-info/METADATA": "Name: chip\nVersion: 1",
        "chip-1.dist-info/entry_points.txt": "[opgauge.backends]\nchip = chip_backend:ChipBackend",
    }
    for name, text in files.items():
        (tmp_path / "packages" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "packages" / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    repository.commit(suite="framework: chip\nops: [exp, sum, sin]\nlatency: {shapes: [[64]]}")
    done = opgauge("run", "-k", "float32/*6", "--json", cwd=repository.path)
    report = strict_json(done.stdout)
    assert [finding["op"] for finding in report["findings"]] == ["exp"]
    reasons = {case["accuracy"].get("reason") for case in report["cases"] if case["accuracy"]}
    assert {"this framework has no sin", "the chip always drops the axis"} <= reasons
    assert [case["op"] for case in report["cases"] if case["latency"]] == ["exp", "sum"]
    (tmp_path / "report.json").write_text(done.stdout)
    assert "chip.exp(x)" in opgauge("repro", tmp_path / "report.json", "exp", cwd=repository.path).stdout


def test_ascend_formats_are_cast_and_its_events_time_the_calls(repository):
    device = (TOYCHIP / "toychip/device.py").read_text().replace("toychip.kernels", "npu_kernels")
    files = {
        "torch_npu.py": ASCEND,
        "npu_device.py": device.replace("toychip", "npu"),
        "npu_kernels.py": (TOYCHIP / "toychip/kernels.py").read_text(),
    }
    suite = "framework: torch\ndevice: npu\n"
    repository.commit(suite=suite + "include: [ascend-add-relu]", files=files)
    report = repository.run(pattern="float32/5x256")
    assert {case.id.rpartition("format=")[2][:2].strip(",") for case in with_verdict(report, "failed")} == {"29"}
    assert len(with_verdict(report, "passed")) == 2 * len(with_verdict(report, "failed"))
    assert report.head.software["hf32 in matmul"] == "False"

    repository.commit(suite=suite + "ops: [exp]\ndtypes: [float32, float64, bfloat16]\nlatency: {shapes: [[8]]}")
    timed, *refused = repository.run(pattern="timed").cases
    assert timed.latency.head.details["clock"] == "host"  # it has events, and no queue to hold back
    assert [case.accuracy.verdict for case in refused] == ["unsupported"] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("device: npu", "pip install torch-npu"),
        ("device: mlu", "plugin: torch_mlu"),
        ("options: {format: 29}", "only on an Ascend device"),
    ],
)
def test_a_device_that_is_not_there_is_a_clear_error(repository, settings, message):
    repository.commit(suite=f"framework: torch\nops: [exp]\n{settings}")
    with pytest.raises(OpgaugeError, match=message):
        repository.run()


def test_the_ipu_is_handed_a_legacy_inference_graph_in_each_precision():
    done = subprocess.run([sys.executable, "-c", IPU], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    graph = {"is_training": False, "op": "elementwise_max", "axis": 1, "shapes": [[2, 3, 4, 5], [3, 4]]}
    assert found["float32 static"] == graph | {"dtype": "paddle.float32", "right": True}
    found["float16 static"].pop("error")  # the CPU, standing in, has no float16 kernel
    assert found["float16 static"] == graph | {"dtype": "paddle.float16", "enable_fp16": True}
    assert found["back to the first"] == [True] * 5
    assert found["survives a fork"] == [True, False, False]
    assert found["float64 static"] == {"error": "the IPU has no float64"}
    assert "modes: [static]" in found["float32 eager"]["error"]
