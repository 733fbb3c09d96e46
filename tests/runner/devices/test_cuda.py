"""The CUDA clock and settings, on a simulated device."""

import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from packaging.requirements import Requirement

from opgauge_runner.probe.backends import cuda as timing
from opgauge_runner.probe.backends import event_clock
from opgauge_runner.probe.backends.torch_backend import TorchBackend
from opgauge_runner.timing.clock_choice import needs_wall_clock
from repositories import opgauge
from simulated_cuda import SimulatedCuda


@pytest.fixture
def device(monkeypatch):
    device = SimulatedCuda()
    monkeypatch.setattr(event_clock, "perf_counter", lambda: device.now)
    monkeypatch.setattr(timing, "cuda", device)
    monkeypatch.setattr(timing, "_l2_buffer", lambda: SimpleNamespace(zero_=device.flush))
    answer = SimpleNamespace(stdout="1410, 1980, 0x0000000000000024\n")
    monkeypatch.setattr(
        timing, "subprocess", SimpleNamespace(run=lambda *a, **k: answer, SubprocessError=subprocess.SubprocessError)
    )
    return device


def seconds_of(*kernels):
    """As the runner times the sides of a comparison."""
    clocks = [timing.CudaClock(kernel, None, "warm") for kernel in kernels]
    on_wall = needs_wall_clock([clock.costs for clock in clocks])
    for clock in clocks:
        clock.on_wall = on_wall
    return [clock.seconds(50) / 50 for clock in clocks]


@pytest.mark.parametrize("stream", [None, "default"], ids=["torch's stream", "stream 0"])
@pytest.mark.parametrize("seconds", [1e-6, 1e-4, 1e-2])
def test_a_kernel_is_timed_without_its_launch(device, seconds, stream):
    clock = timing.CudaClock(device.kernel(seconds, stream=stream), None, "warm")
    assert clock.seconds(50) / 50 == pytest.approx(seconds)


def test_a_slightly_slower_launch_does_not_change_the_clock(device):
    clocks = [timing.CudaClock(device.kernel(3e-6, launch), None, "warm") for launch in (19e-6, 21e-6)]
    assert [clock.seconds(50) / 50 for clock in clocks] == pytest.approx([3e-6, 3e-6])


@pytest.mark.parametrize(
    ("base", "head", "ratio"),
    [
        ({"seconds": 3e-6, "launch": 30e-6}, {"seconds": 6e-6, "launch": 30e-6}, 2),
        ({"seconds": 3e-6, "launch": 20e-6}, {"seconds": 3e-6, "launch": 100e-6}, 5),
        ({"seconds": 3e-6, "launch": 1e-3}, {"seconds": 3e-6, "launch": 1.1e-3}, 1.1),
        ({"seconds": 1e-3, "launch": 20e-6}, {"seconds": 1e-3, "launch": 100e-6}, 1),
        ({"seconds": 1e-4}, {"seconds": 2e-4, "stream": "its own"}, 2),
        ({"seconds": 0, "launch": 2e-6}, {"seconds": 0, "launch": 4e-6}, 2),
    ],
    ids=["behind a slow launch", "launch", "host-bound", "device-bound", "unjoined stream", "no kernel at all"],
)
def test_a_slowdown_shows_wherever_it_costs_time(device, base, head, ratio):
    before, after = seconds_of(device.kernel(**base), device.kernel(**head))
    assert after / before == pytest.approx(ratio, rel=0.03)


def test_a_kernel_that_waits_for_the_device_does_not_spoil_later_timings(device):
    timing.CudaClock(device.kernel(1e-6, waits=True), None, "warm").seconds(8)
    later = timing.CudaClock(device.kernel(1e-4, stream="default"), None, "warm")
    assert later.seconds(10) == pytest.approx(1e-3)


def test_a_cold_cache_is_flushed_before_each_call_and_outside_its_time(device):
    timer = timing.CudaClock(device.kernel(1e-4), None, "cold")
    device.flushes = 0
    assert timer.seconds(3) == pytest.approx(3e-4)
    assert (device.flushes, timer.details()["cache"]) == (3, "cold L2")


def test_the_cost_of_a_pair_of_events_does_not_thin_out_a_slowdown(device):
    device.event_cost = 3e-6
    clocks = [timing.CudaClock(device.kernel(seconds), lambda: None, "cold") for seconds in (2e-6, 4e-6)]
    assert [clock.seconds(5) / 5 for clock in clocks] == pytest.approx([2e-6, 4e-6])


def test_a_plugin_s_device_is_held_back_by_products(device, monkeypatch):
    monkeypatch.setattr(event_clock, "_product", lambda length, _: device.kernel(length**3 * 1e-13, 20e-6))
    clocks = [event_clock.plugin_clock(device, "npu", device.kernel(seconds, 20e-6), None) for seconds in (3e-6, 6e-6)]
    assert [clock.seconds(50) / 50 for clock in clocks] == pytest.approx([3e-6, 6e-6])


@pytest.mark.parametrize(
    ("kind", "said"), [("xpu", "XPUEvent elapsed_time is not supported yet"), ("mps", "End event was not recorded")]
)
def test_events_that_give_no_time_leave_it_to_the_host(device, monkeypatch, kind, said):
    asked = []

    def elapsed_time(end):
        asked.append(kind)
        raise RuntimeError(said)

    device.Event = lambda enable_timing: SimpleNamespace(record=lambda: None, elapsed_time=elapsed_time)
    monkeypatch.setattr(event_clock, "_product", lambda length, _: device.kernel(1e-3))
    backend = TorchBackend("cpu", torch.get_num_threads())
    backend._device, backend._module = torch.device(kind), device
    assert backend.clock(device.kernel(1e-4), None, "warm").details()["clock"] == "host"
    assert asked == ["xpu"] * (kind == "xpu")  # Metal's fail only now and then, so they are never asked


def test_rocm_s_versions_are_recorded_and_its_last_cache_is_cleared(monkeypatch, tmp_path):
    (tmp_path / "version").write_text("6.8.5\n")
    properties = SimpleNamespace(L2_cache_size=4 << 20)
    monkeypatch.setattr(timing, "cuda", SimpleNamespace(current_device=int, get_device_properties=lambda _: properties))
    monkeypatch.setattr(timing, "_AMD_DRIVER", tmp_path / "version")
    monkeypatch.setattr(torch.version, "hip", "6.2.41133")
    monkeypatch.setattr(torch, "empty", lambda size, **_: size)
    assert [timing.cuda_settings()[name] for name in ("hip", "driver")] == ["6.2.41133", "6.8.5"]
    assert timing._l2_buffer.__wrapped__() == 2 * (256 << 20)


def test_clocks_and_throttling_are_noted(device):
    details = timing.CudaClock(device.kernel(1e-4), None, "warm").details()
    assert (details["sm clock"], details["throttled"]) == ("1410 of 1980 MHz", "power cap, thermal")


def test_the_real_torch_has_what_is_simulated():
    own = ("kernel", "flush", "_queue")
    assert all(hasattr(torch.cuda, name) for name in vars(SimulatedCuda) if name not in own and "__" not in name)


def test_tf32_is_read_whichever_way_it_was_set(device):
    torch.backends.cudnn.allow_tf32 = True  # torch's default
    assert [timing.cuda_settings()[f"tf32 in {part}"] for part in ("matmul", "cudnn")] == ["False", "True"]
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    before = matmul.fp32_precision, conv.fp32_precision
    try:
        matmul.fp32_precision, conv.fp32_precision = "tf32", "ieee"
        assert [timing.cuda_settings()[f"tf32 in {part}"] for part in ("matmul", "cudnn")] == ["True", "False"]
    finally:
        matmul.fp32_precision, conv.fp32_precision = before


def test_float64_on_metal_is_unsupported_and_its_probes_are_not_forked():
    said = "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64."
    backend = TorchBackend("cpu", torch.get_num_threads())
    assert backend.means_unsupported(TypeError(said))
    assert not backend.means_unsupported(TypeError("'Tensor' object doesn't support item deletion"))
    assert [backend.survives_fork(name) for name in ("cuda", "mps")] == [True, False]


def test_only_the_autotuners_of_the_call_are_recorded(monkeypatch):
    class Autotuner:
        base_fn, best_config = torch.add, "stale"

    used, idle = Autotuner(), Autotuner()
    idle.base_fn = torch.sub
    monkeypatch.setitem(timing.sys.modules, "triton.runtime.autotuner", SimpleNamespace(Autotuner=Autotuner))
    assert timing.autotuner_choices(lambda: setattr(used, "best_config", "BLOCK: 64")) == {"autotuned add": "BLOCK: 64"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_missing_gpu_is_a_clear_error(tmp_path):
    (tmp_path / "opgauge.yaml").write_text("framework: torch\ndevice: cuda\nops: [exp]\n")
    done = opgauge("run", cwd=tmp_path)
    assert done.returncode == 2
    assert "finds no CUDA device" in done.stderr


def test_no_torch_is_allowed_that_lacks_a_gpu_s_uuid_and_l2_size():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (allowed,) = (each.specifier for each in map(Requirement, project["dependencies"]) if each.name == "torch")
    assert ("2.4.1" in allowed, "2.5.0" in allowed) == (False, True)
