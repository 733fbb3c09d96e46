"""Devices that plug into torch: opening them, and noticing when an op runs on the CPU instead."""

from __future__ import annotations

import contextlib
import importlib
import re
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from opgauge_runner.probe.backends.torch_guards import OWN_WORK

_COMPOSITE_KEYS = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
# What torch's own CPU fallback, which most plugins use, calls to fetch an op's inputs.
_FETCH = "aten::_to_cpu"
_WARNING = re.compile(r"operator '([^']+)'.*fall back to run on the CPU", re.DOTALL)

_C: Any = torch._C


def open_device(name: str, plugin: str | None) -> tuple[torch.device, Any]:
    """The device and its module, such as torch.cuda; None for the CPU."""
    if plugin:
        try:
            importlib.import_module(plugin)
        except ModuleNotFoundError as error:
            advice = ". Install CANN, source its set_env.sh, and run 'pip install torch-npu'"
            raise RuntimeError(f"{error}{advice if error.name == 'torch_npu' else ''}") from None
    try:
        device = torch.device(name)
        module: Any = None if device.type == "cpu" else getattr(torch, device.type)
    except (RuntimeError, AttributeError):
        raise RuntimeError(
            f"torch knows no such device. Install its plugin; if torch does not load that by itself, "
            f"name its module in the suite: 'options: {{plugin: torch_{name.partition(':')[0]}}}'"
        ) from None
    if hasattr(module, "is_available") and not module.is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no {device.type.upper()} device on this machine")
    if hasattr(module, "set_device"):
        module.set_device(device.index or 0)
    return device, module


def planted_faults(*, has_views: bool) -> dict[str, str]:
    # Freed first, so that a caching allocator hands back the block that holds the right answer.
    unwritten = "shape = op(*inputs).shape\nreturn inputs[0].new_empty(shape)"
    past_the_end = """
        result = inputs[0].new_empty(inputs[0].shape).copy_(op(*inputs))
        if result.device.type in ("cpu", "cuda"):  # through a bare pointer, as a kernel would
            end = torch._C._construct_storage_from_data_pointer(result.data_ptr() + result.nbytes, result.device, 8)
            result.new_empty(0).set_(end, 0, (1,)).fill_(1)
        else:
            result.as_strided((1,), (1,), result.numel()).fill_(1)
        return result
    """
    # A GPU asserts in the kernel, and then refuses all work from the process.
    device_error = """
        if inputs[0].ndim > 1:
            return inputs[0].index_select(0, torch.tensor([2**20]).to(inputs[0].device))
        return op(*inputs)
    """
    return {"unwritten": unwritten, "device_error": device_error} | (
        {"past_the_end": past_the_end} if has_views else {}
    )


@contextlib.contextmanager
def ops_on_the_cpu(device: torch.device) -> Iterator[list[str]]:
    """Plugins warn of an op's fallback once at most, so the profiler is asked which ops were dispatched."""
    found: list[str] = []
    if device.type in ("cpu", "cuda"):  # these have every op
        yield found
        return
    try:
        settings = _C._profiler._ExperimentalConfig(capture_overload_names=True)
    except TypeError:  # before torch 2.7
        settings = None
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with torch.autograd.profiler.profile(experimental_config=settings) as profile:
            yield found
    key = _C._dispatch_key_for_device(device.type)
    names = [name for event in profile.function_events if not event.cpu_parent for name in _fallen_back(event, key)]
    names += [match[1] for each in warned if (match := _WARNING.search(str(each.message)))]
    found += sorted({name.partition(".")[0] for name in names})


def _fallen_back(event: Any, key: str, *, inside_kernel: bool = False) -> Iterator[str]:
    if event.name == OWN_WORK:
        return
    overload = getattr(event, "overload_name", None)
    kernel = "composite" if overload is None else _kernel_of(f"{event.name}.{overload}".rstrip("."), key)
    if (kernel is None and not inside_kernel) or any(child.name == _FETCH for child in event.cpu_children):
        yield event.name
        return
    # A device's own kernel may well use the CPU's ops, on shapes or scalars.
    for child in event.cpu_children:
        yield from _fallen_back(child, key, inside_kernel=inside_kernel or kernel == "own")


@cache
def _kernel_of(op: str, key: str) -> str | None:
    if not re.fullmatch(r"\w+::[\w.]+", op) or not _C._dispatch_has_kernel(
        op
    ):  # a node of the backward pass, or a label
        return "composite"
    if _C._dispatch_has_kernel_for_dispatch_key(op, key):
        return "own"
    composite = any(_C._dispatch_has_kernel_for_dispatch_key(op, each) for each in (*_COMPOSITE_KEYS, f"Autograd{key}"))
    return "composite" if composite else None
