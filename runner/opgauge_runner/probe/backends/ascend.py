"""What Huawei's Ascend devices need beyond torch's usual device interface. torch_npu has been imported."""

from __future__ import annotations

import sys
from typing import Any

import torch

from opgauge_runner.probe.backends.base import Unsupported

PLUGIN = "torch_npu"
FORMATS = {0: "NCHW", 1: "NHWC", 2: "ND", 3: "NC1HWC0", 4: "FRACTAL_Z", 27: "NDHWC", 29: "FRACTAL_NZ", 30: "NCDHW",
           32: "NDC1HWC0", 33: "FRACTAL_Z_3D"}  # fmt: skip
_PLAIN_FORMATS = (0, 2)
SCRIPT = "torch.npu.config.allow_internal_format = True\n"


def _npu() -> Any:
    return getattr(torch, "npu")  # noqa: B009


def keep_float32() -> None:
    """HF32 is Ascend's TF32, and is on for convolutions."""
    _npu().matmul.allow_hf32 = _npu().conv.allow_hf32 = False


def check_dtype(dtype: str) -> None:
    if dtype in ("float64", "complex128"):
        raise Unsupported(f"an Ascend device turns {dtype} into single precision")
    if dtype == "bfloat16" and not _npu().is_bf16_supported():
        raise Unsupported("this Ascend chip has no bfloat16")


def in_format(tensor: Any, storage_format: int) -> Any:
    plugin = sys.modules[PLUGIN]
    if storage_format not in _PLAIN_FORMATS:
        _npu().config.allow_internal_format = True  # newer chips would only warn, and keep the plain format
    cast = plugin.npu_format_cast(tensor, storage_format)
    if storage_format not in _PLAIN_FORMATS and int(plugin.get_npu_format(cast)) != storage_format:
        raise Unsupported(f"the device does not keep this tensor in the format {FORMATS[storage_format]}")
    return cast


def settings() -> dict[str, str]:
    plugin = sys.modules[PLUGIN]
    found = {
        "torch_npu": plugin.__version__,
        "hf32 in matmul": _npu().matmul.allow_hf32,
        "hf32 in conv": _npu().conv.allow_hf32,
        "infinity and NaN on the npu": plugin.npu.utils.is_support_inf_nan(),
    }
    return {name: str(value) for name, value in found.items()}
