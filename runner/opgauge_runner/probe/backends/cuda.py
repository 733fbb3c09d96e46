"""Timing on a CUDA device, and the settings that change its results."""

from __future__ import annotations

import gc
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

from opgauge_runner.probe.backends.event_clock import EventClock
from opgauge_runner.probe.clocks import Thunk

_CYCLES_PER_SECOND = 2e9  # a slower device waits longer than it was asked to, which does no harm
_AMD_CACHE_BYTES = 256 << 20  # an MI300 has that behind the L2 that it tells of
_AMD_DRIVER = Path("/sys/module/amdgpu/version")
_THROTTLE_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "thermal", 0x40: "thermal", 0x80: "power brake"}

cuda: Any = torch.cuda


class CudaClock(EventClock):
    def __init__(self, call: Thunk, restore: Thunk | None, cache: str) -> None:
        self._cache = cache
        steps = [step for step in (restore, _l2_buffer().zero_ if cache == "cold" else None) if step]
        super().__init__(cuda, lambda seconds: cuda._sleep(int(seconds * _CYCLES_PER_SECOND)), call, steps)

    def details(self) -> dict[str, str]:
        return {**super().details(), "cache": f"{self._cache} L2", **_clocks(), **autotuner_choices(self._call)}


@cache
def _l2_buffer() -> Any:
    size = cuda.get_device_properties(cuda.current_device()).L2_cache_size
    return torch.empty(2 * max(size, _AMD_CACHE_BYTES * bool(torch.version.hip)), dtype=torch.int8, device="cuda")


def cuda_peak_memory(call: Thunk) -> int:
    cuda.synchronize()
    cuda.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    call()
    cuda.synchronize()
    return int(cuda.max_memory_allocated() - before)


def cuda_settings() -> dict[str, str]:
    matmul = torch.backends.cuda.matmul
    if torch.version.hip:
        versions = {
            "hip": torch.version.hip,
            "driver": _AMD_DRIVER.read_text().strip() if _AMD_DRIVER.exists() else "unknown",
        }
    else:
        versions = {"cuda": str(torch.version.cuda), "driver": (_query("driver_version") or ["unknown"])[0]}
    settings = {
        **versions,
        **{f"tf32 in {part}": is_on for part, is_on in uses_tf32().items()},
        "float16 reduced-precision reduction": matmul.allow_fp16_reduced_precision_reduction,
        "bfloat16 reduced-precision reduction": matmul.allow_bf16_reduced_precision_reduction,
    }
    if "triton" in sys.modules:
        settings["triton"] = sys.modules["triton"].__version__
    return {name: str(value) for name, value in settings.items()}


def uses_tf32() -> dict[str, bool]:
    """From torch 2.9 on the old flag raises once the new setting disagrees with it, and the new one always answers."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    switches: dict[str, Any] = {"matmul": (matmul, matmul), "cudnn": (getattr(cudnn, "conv", None), cudnn)}
    return {
        part: bool(new.fp32_precision == "tf32" if new and hasattr(new, "fp32_precision") else old.allow_tf32)
        for part, (new, old) in switches.items()
    }


def cuda_uuid() -> str:
    return f"GPU-{cuda.get_device_properties(cuda.current_device()).uuid}"


def _query(fields: str) -> list[str] | None:
    # By UUID, since CUDA_VISIBLE_DEVICES renumbers the devices and nvidia-smi does not.
    command = ["nvidia-smi", f"--id={cuda_uuid()}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        return (
            subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip().split(", ")
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _clocks() -> dict[str, str]:
    answer = _query("clocks.sm,clocks.max.sm,clocks_throttle_reasons.active")
    if answer is None:
        return {}
    now, highest, mask = answer
    active = int(mask, 16) if mask.startswith("0x") else 0
    reasons = sorted({name for bit, name in _THROTTLE_REASONS.items() if active & bit})
    return {"sm clock": f"{now} of {highest} MHz"} | ({"throttled": ", ".join(reasons)} if reasons else {})


def autotuner_choices(call: Callable[[], object]) -> dict[str, str]:
    """The configuration that each of Triton's autotuners picks for this call."""
    module = sys.modules.get("triton.runtime.autotuner")
    if module is None:
        return {}
    tuners = [each for each in gc.get_objects() if issubclass(type(each), module.Autotuner)]
    # Each launch sets it again, so only the tuners of this call have one afterwards.
    for tuner in tuners:
        tuner.best_config = None
    call()
    return {f"autotuned {tuner.base_fn.__name__}": str(tuner.best_config) for tuner in tuners if tuner.best_config}
