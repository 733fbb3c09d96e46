"""What holds for an accelerator whichever framework drives it."""

from __future__ import annotations

import ctypes
import os
import re
import uuid
from typing import Any

# Each of these renumbers the devices of one kind for one process.
_VISIBLE = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "npu": "ASCEND_RT_VISIBLE_DEVICES",
    "mlu": "MLU_VISIBLE_DEVICES",
    "rocm": "HIP_VISIBLE_DEVICES",
    "xpu": "ZE_AFFINITY_MASK",
}
# A kernel may drive a device through a runtime of its own, where the backend's check of the device sees nothing.
_DRIVER_ERROR = re.compile(
    r"(CUDA|HIP|cuDNN) error|Triton Error \[|CUDA_ERROR_|cudaError|hipError|CUDNN_STATUS_|NPU function error"
)
_OUT_OF_MEMORY = re.compile(r"out.of.memory|RESOURCE_EXHAUSTED|ResourceExhausted|ALLOC_FAILED|Failed to allocate", re.I)


def is_out_of_memory(text: str) -> bool:
    return _OUT_OF_MEMORY.search(text) is not None


def is_driver_error(text: str) -> bool:
    return _DRIVER_ERROR.search(text) is not None


def identity_of(device: str) -> str:
    if device == "cpu":
        return device
    kind, _, number = device.partition(":")
    kind, index = "cuda" if kind == "gpu" else kind, int(number) if number.isdigit() else 0
    if kind == "cuda" and (found := _nvidia_uuid(index)):
        return found
    visible = os.environ.get(_VISIBLE.get(kind, ""), "").replace(",", " ").split()
    return f"{kind}:{visible[index] if index < len(visible) else number or 0}"


def _nvidia_driver() -> Any:
    """It numbers the GPUs as CUDA does. nvidia-smi goes by their bus, and knows nothing of CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


def _nvidia_uuid(index: int) -> str | None:
    driver, found = _nvidia_driver(), ctypes.create_string_buffer(16)
    return None if not driver or driver.cuDeviceGetUuid_v2(found, index) else f"GPU-{uuid.UUID(bytes=found.raw)}"


def nvidia_models() -> list[str]:
    """Of cuda:0, cuda:1 and so on."""
    driver, name, models = _nvidia_driver(), ctypes.create_string_buffer(256), list[str]()
    while driver and not driver.cuDeviceGetName(name, len(name), len(models)):
        models.append(name.value.decode())
    return models
