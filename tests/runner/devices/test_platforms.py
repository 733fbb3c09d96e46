"""Older frameworks, other systems and other machines, each imitated where it differs from this one."""

import importlib
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opgauge_runner.probe import devices
from opgauge_runner.probe.backends.torch_guards import TorchGuards
from opgauge_runner.worker.devices import devices_of_machine
from repositories import opgauge, strict_json, suite_of


@pytest.fixture
def on_start(tmp_path, monkeypatch):
    """Has every Python process of the test run that source first."""

    def install(source):
        (tmp_path / "site").mkdir()
        (tmp_path / "site/sitecustomize.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    return install


def test_guard_bands_stay_on_beside_the_compiler_of_a_torch_before_2_9(monkeypatch):
    importlib.import_module("torch._dynamo")
    monkeypatch.delattr(TorchDispatchMode, "ignore_compile_internals")
    guards = TorchGuards()
    with guards.allocations():
        assert torch.empty(4).isnan().all()


def test_a_torch_that_is_too_old_is_refused_by_name(repository, on_start):
    on_start("import sys\nif 'probe' in str(sys.orig_argv):\n    import torch\n    torch.__version__ = '2.1.2+cpu'")
    repository.commit("import torch\nexp = torch.exp", suite_of("exp", framework="torch"))
    done = opgauge("run", cwd=repository.path)
    assert done.stderr.endswith("opgauge: torch 2.1.2+cpu is too old to be judged: opgauge needs torch 2.5 or later\n")


def test_integers_are_exact_and_special_functions_quick_without_extended_precision(repository, on_start):
    on_start("import numpy as np, mpmath\nnp.longdouble, np.clongdouble = np.float64, np.complex128\nmpmath.erf = None")
    source = """
        import numpy as np, scipy.special
        def add(x, y): return (x.astype(float) + y).astype(x.dtype)
        def erf(x): return scipy.special.erf(x)
    """
    kernels = "kernels: {add: {call: kernels:add, dtypes: int64}, erf: {call: kernels:erf, dtypes: [float32, float64]}}"
    repository.commit(source, f"framework: numpy\nsearch: false\n{kernels}")
    report = strict_json(opgauge("run", "--json", "--only", "accuracy", cwd=repository.path).stdout)
    assert [each["op"] for each in report["findings"]] == ["add"]
    verdicts = {(case["dtype"], case["accuracy"]["verdict"]) for case in report["cases"] if case["op"] == "erf"}
    assert verdicts == {("float32", "passed"), ("float64", "unjudged")}


def test_a_check_that_the_platform_rules_out_is_named(repository, on_start):
    on_start("from opgauge_runner.probe import system\nsystem._libc, system._LINUX = object(), False")
    repository.commit("import numpy as np\nexp = np.exp", suite_of("exp"))
    done = opgauge("run", "-k", "16x67/normal", cwd=repository.path)
    assert "an unwritten output may go unseen" in " ".join(done.stdout.split()), done.stdout + done.stderr


def test_off_linux_a_probe_still_dies_with_its_parent():
    script = """
import os, time
from opgauge_runner.probe import system
system._LINUX = False
if not os.fork():
    system.die_with_parent()
    print(os.getpid(), flush=True)
    time.sleep(60)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert psutil.pid_exists(int(parent.stdout.readline()))
        parent.kill()
        parent.communicate(timeout=20)  # the child holds the pipe for as long as it lives


def test_windows_is_refused_in_words(monkeypatch, capsys):
    from opgauge_cli import main

    monkeypatch.setattr(main, "os", SimpleNamespace(name="nt", environ=dict(os.environ)))
    monkeypatch.setattr(main, "gc", SimpleNamespace(set_threshold=lambda _: None, freeze=lambda: None))
    with pytest.raises(SystemExit, match="2"):
        main.main()
    assert "on Windows, use WSL" in capsys.readouterr().err


def test_gpus_are_named_as_cuda_numbers_them(monkeypatch):
    models = [b"NVIDIA H100 80GB HBM3 MIG 1g.10gb", b"Tesla T4"]

    def get_name(name, length, index):
        if index >= len(models):
            return 101  # CUDA_ERROR_INVALID_DEVICE
        name.value = models[index]
        return 0

    driver = SimpleNamespace(cuInit=lambda flags: 0, cuDeviceGetName=get_name)
    monkeypatch.setattr(devices, "ctypes", SimpleNamespace(**vars(devices.ctypes) | {"CDLL": lambda name: driver}))
    found = [(each.name, each.model) for each in devices_of_machine([])]
    assert found == [("cpu", None), ("cuda:0", "NVIDIA H100 80GB HBM3 MIG 1g.10gb"), ("cuda:1", "Tesla T4")]

    from opgauge_runner.probe.backends import onnx_backend

    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    monkeypatch.setattr(onnx_backend.onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert onnx_backend.OnnxBackend("cuda:1", 1).accelerator() == "Tesla T4 (CUDA)"
    driver.cuInit = lambda flags: 100  # CUDA_ERROR_NO_DEVICE
    assert [each.name for each in devices_of_machine([])] == ["cpu"]
