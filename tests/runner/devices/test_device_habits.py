"""Sticky errors, forks, and devices that one process holds, through the real command on a simulated chip."""

import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import simulated_chip
from opgauge.suite.reading import parse_suite
from opgauge_runner.device_lock import using_device
from opgauge_runner.probe.devices import identity_of
from repositories import opgauge, strict_json, suite_of

SOUND = "import numpy as np, simulated_chip\ndef exp(x): return np.exp(x)\ndef sin(x): return np.sin(x)\n"


@pytest.fixture
def chip(tmp_path, monkeypatch):
    simulated_chip.install(tmp_path / "packages", monkeypatch)


def compared(repository, *arguments):
    done = opgauge("compare", "HEAD~1", "HEAD", "--json", *arguments, cwd=repository.path)
    return strict_json(done.stdout)


def regressed(report):
    return [case["id"] for case in report["cases"] if case["accuracy"] and case["accuracy"]["verdict"] == "regressed"]


@pytest.mark.parametrize(
    "kernel",
    [
        "def exp(x):\n if x.ndim == 0: simulated_chip.illegal_access()\n return np.exp(x)",
        # A runtime of the kernel's own, which the backend cannot ask.
        "lost = []\ndef exp(x):\n if x.ndim == 0: lost.append(1)\n"
        " if lost: raise RuntimeError('HIP error: an illegal memory access was encountered')\n return np.exp(x)",
    ],
    ids=["unknown wording", "own runtime"],
)
def test_a_sticky_error_blames_only_the_case_that_caused_it(repository, chip, kernel):
    repository.commit(SOUND, suite_of("exp", "sin", framework="chip", more="device: chip\n"))
    repository.commit(SOUND + kernel)
    report = compared(repository, "-k", "normal")
    assert len(report["cases"]) > 10
    assert regressed(report) == [case["id"] for case in report["cases"] if case["id"].startswith("exp/float32/0d/")]
    assert regressed(report)


def test_a_sticky_error_while_timing_does_not_reach_the_next_op(repository, chip):
    suite = suite_of("exp", "sin", framework="chip", more="device: chip\nlatency: {shapes: [[64]], threshold: 5}\n")
    repository.commit(SOUND, suite)
    late = "n = []\ndef exp(x):\n n.append(1)\n if len(n) > 20: simulated_chip.illegal_access()\n return np.exp(x)"
    repository.commit(SOUND + late)
    assert {name.partition("/")[0] for name in regressed(compared(repository, "--only", "latency"))} == {"exp"}


@pytest.mark.parametrize("device", ["forkless", "ipu"])
def test_a_device_that_a_forked_or_a_second_process_cannot_use_is_compared(repository, chip, device):
    repository.commit(SOUND, suite_of("exp", framework="chip", more=f"device: {device}\n"))
    repository.commit(SOUND + "# the same\n")
    report = compared(repository, "-k", "16x67/normal")
    assert report["verdict"] == "passed", report["reason"]
    assert all(case["accuracy"][side]["within_tolerance"] for case in report["cases"] for side in ("base", "head"))


def test_a_kernel_is_out_of_memory_only_if_it_is_so_with_the_device_to_itself(repository, chip):
    source = """
        import numpy as np, simulated_chip
        def plain(x):
            simulated_chip.hold_memory()
            return x + x
        def hungry(x):
            simulated_chip.hold_memory(all_of_it=x.ndim == 2)
            return 2 * x
        def greedy(x):
            return {}
    """
    entry = "{{call: kernels:{}, baseline: kernels:plain, shapes: [[[9]], [[3, 9]]], input_classes: [normal]}}"
    kernels = "".join(f"  {name}: {entry.format(name)}\n" for name in ("hungry", "greedy"))
    suite = suite_of(framework="chip", more="device: chip\nsearch: false\n") + kernels
    repository.commit(source.format("2 * x"), suite)
    repository.commit(source.format("simulated_chip.out_of_memory() if x.ndim == 2 else 2 * x"))
    report = compared(repository, "--all", "-k", "9/normal")
    assert {name.partition("/")[0] for name in regressed(report)} == {"greedy"}
    assert {case["accuracy"]["verdict"] for case in report["cases"] if case["op"] == "hungry"} == {"same"}


def test_a_device_is_one_device_however_a_process_numbers_it(monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "2,3")
    second = identity_of("npu:1")
    assert identity_of("npu") != second
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "3")
    assert identity_of("npu") == second


@pytest.mark.parametrize(
    ("other", "exclusive", "waits"), [("GPU-1", True, True), ("GPU-2", True, False), ("GPU-1", False, False)]
)
def test_a_job_waits_only_for_the_same_device_when_it_needs_it_alone(other, exclusive, waits):
    def side(device_id, exclusive):
        suite = parse_suite(f"framework: torch\ndevice: cuda\nlatency: {{exclusive: {exclusive}}}").suite
        return SimpleNamespace(suite=suite, description=SimpleNamespace(device_id=device_id))

    def give_up(*progress):
        raise TimeoutError

    expectation = pytest.raises(TimeoutError) if waits else nullcontext()
    with (
        using_device(side("GPU-1", False), give_up, alone=False),
        expectation,
        using_device(side(other, exclusive), give_up, alone=False),
    ):
        pass


def test_jax_does_not_take_most_of_a_gpu(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    script = """
import os, jax
from opgauge_runner.probe.backends.jax_backend import JaxBackend
jax.devices = lambda platform: exit(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"))  # where XLA would read it
JaxBackend("cuda", 1)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.split()[-1] == "false"
