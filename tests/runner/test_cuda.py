"""The CUDA clock's logic, on a simulated device. No test here has touched a GPU."""

import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from opgauge_runner.probe.backends import cuda as timing
from repositories import opgauge

LAUNCH = 5e-6


class Device:
    """Each launch costs LAUNCH, unless it is replayed from a graph."""

    def __init__(self):
        self.now, self.captured, self.flushes = 0.0, None, 0

    def kernel(self, seconds, capturable=True):
        def launch():
            if self.captured is None:
                self.now += max(seconds, LAUNCH)
            elif capturable:
                self.captured.append(seconds)
            else:
                raise RuntimeError("operation not permitted when stream is capturing")

        return launch

    def Event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda end: 1e3 * (end.at - event.at))
        event.record = lambda: setattr(event, "at", self.now)
        return event

    def CUDAGraph(self):
        graph = SimpleNamespace(work=[])
        graph.replay = lambda: setattr(self, "now", self.now + sum(graph.work))
        return graph

    @contextmanager
    def graph(self, graph):
        self.captured = graph.work
        try:
            yield
        finally:
            self.captured = None

    def flush(self):
        self.flushes += 1
        self.now += 1e-3

    def _sleep(self, cycles):
        self.now += 2e-4

    def synchronize(self):
        pass

    def current_device(self):
        return 0

    def get_device_properties(self, index):
        return SimpleNamespace(uuid="0")


@pytest.fixture
def device(monkeypatch):
    device = Device()
    monkeypatch.setattr(timing, "cuda", device)
    monkeypatch.setattr(timing, "_l2_buffer", lambda: SimpleNamespace(zero_=device.flush))
    answer = SimpleNamespace(stdout="1410, 1980, 0x0000000000000024\n")
    monkeypatch.setattr(
        timing, "subprocess", SimpleNamespace(run=lambda *a, **k: answer, SubprocessError=subprocess.SubprocessError)
    )
    return device


@pytest.mark.parametrize(
    ("seconds", "capturable", "measured", "clock"),
    [
        (1e-4, True, 1e-4, "device events"),
        (1e-6, True, 1e-6, "device events around a CUDA graph"),
        (1e-6, False, LAUNCH, "device events; cannot be captured in a graph, so launches are included"),
    ],
)
def test_a_kernel_shorter_than_its_launch_is_replayed_from_a_graph(device, seconds, capturable, measured, clock):
    timer = timing.CudaClock(device.kernel(seconds, capturable), None, "warm")
    assert timer.seconds(50) / 50 == pytest.approx(measured)
    assert timer.details()["clock"] == clock


def test_a_cold_cache_is_flushed_before_each_call_and_outside_its_time(device):
    timer = timing.CudaClock(device.kernel(1e-4), None, "cold")
    assert timer.seconds(3) == pytest.approx(3e-4)
    assert (device.flushes, timer.details()["cache"]) == (3, "cold L2")


def test_clocks_and_throttling_are_noted(device):
    details = timing.CudaClock(device.kernel(1e-4), None, "warm").details()
    assert (details["sm clock"], details["throttled"]) == ("1410 of 1980 MHz", "power cap, thermal")


def test_the_real_torch_has_what_the_clock_calls(device):
    assert all(
        hasattr(torch.cuda, name) for name in vars(Device) if name not in ("kernel", "flush") and "__" not in name
    )
    assert timing.cuda_settings()["tf32 in cudnn"] == str(torch.backends.cudnn.allow_tf32)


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
