"""PyTorch's op database: its entries, their outputs on the device, and their references in float64 on the CPU."""

from __future__ import annotations

import hashlib
import itertools
import random
import re
import unittest
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

from opgauge.calls.results import Tensor
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.functions import describe_error
from opgauge_runner.probe.messages import Message

_OPS: dict[str, Any] = {op.full_name: op for op in op_db}
_DEFAULT_DTYPES = ("float32", "complex64", "int64", "bool")  # the first that an op has
_MOST_SAMPLES = {"eager": 200, "compiled": 2}  # each sample is compiled anew
_JITTER_DRAWS = 6
# PyTorch's tests whose skips and tolerances apply to a comparison of values.
_TESTS = {
    "eager": [("TestCommon", "test_compare_cpu")],
    "compiled": [("TestCommon", "test_compare_cpu"), ("TestInductorOpInfo", "test_comprehensive")],
}
_TOLERANCE_TESTS = [
    ("TestCommon", "test_noncontiguous_samples"),
    ("TestCommon", "test_numpy_ref"),
    ("TestDecomp", "test_comprehensive"),
    ("TestUnaryUfuncs", "test_reference_numerics_normal"),
    ("TestReductions", "test_ref_small_input"),
]
_SEEDED_BUT_NOT_RANDOM = ("item", "nn.functional.feature_alpha_dropout.without_train")
_UNINITIALISED = ("resize_", "resize_as_")
_DEPENDS_ON_DTYPE = ("nextafter", "nan_to_num")
_SIGNS_ARE_FREE = ("svd", "linalg.svd", "linalg.eigh")
_ORDER_IS_FREE = ("linalg.eig", "linalg.eigvals")
_INDICES_ON_HOST = ("tensor_split",)


class _Sample(NamedTuple):
    key: str  # of its shapes and arguments, so that two releases can tell which samples they share
    content: str  # of its values, whose last bits depend on the kernels that drew them
    given: Any


def answer(backend: Backend, request: Message) -> tuple[Message, list[Tensor]]:
    if request["step"] == "list":
        return {"entries": list(_entries(request["dtypes"], request["modes"], backend.device))}, []
    entry = request["entry"]
    if entry["name"] not in _OPS:
        return {"samples": []}, []
    op, dtype = _OPS[entry["name"]], getattr(torch, entry["dtype"])
    described: list[Message] = []
    tensors: list[Tensor] = []
    for index, sample in _samples(entry["name"], dtype, entry["mode"], request["seed"]):
        try:
            with torch.no_grad():
                if request["step"] == "outputs":
                    more, outputs = _outputs(backend, op, sample.given, entry["mode"])
                else:
                    more, outputs = _references(op, sample.given, dtype)
        except Exception as error:
            more, outputs = {"unsupported" if backend.means_unsupported(error) else "error": describe_error(error)}, []
        span = len(tensors), len(tensors) + len(outputs)
        described.append({"key": sample.key, "content": sample.content, "index": index, "tensors": span, **more})
        tensors += outputs
    return {"samples": described}, tensors


def _entries(dtypes: list[str] | None, modes: list[str], device: str) -> Iterator[Message]:
    kind = device.partition(":")[0]
    for name, op in _OPS.items():
        if _is_random(op):
            continue
        usable = op.supported_dtypes(kind) & op.supported_dtypes("cpu")
        chosen = [each for each in dtypes or _DEFAULT_DTYPES if getattr(torch, each, None) in usable]
        for dtype, mode in itertools.product(chosen if dtypes else chosen[:1], modes):
            native = getattr(torch, dtype)
            skip = _skip(op, kind, native, mode) if mode in _TESTS else f"torch has no {mode} mode"
            yield {"name": name, "dtype": dtype, "mode": mode, "skip": skip, "allowed": _tolerance(op, kind, native)}


def _is_random(op: Any) -> bool:
    seeded = "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())
    uninitialised = "empty" in op.name.split("_") or op.name in _UNINITIALISED
    return uninitialised or (seeded and op.full_name not in _SEEDED_BUT_NOT_RANDOM)


class _StandIn(unittest.TestCase):
    """For the test case that PyTorch's decorators expect."""

    no_magma = no_cudnn = False
    cudnn_version = None

    def __init__(self, device_type: str) -> None:
        super().__init__()
        self.device_type = device_type


def _decorated(op: Any, test: tuple[str, str], kind: str, dtype: torch.dtype) -> Any:
    def function(self: _StandIn, *args: Any, **keywords: Any) -> None:
        pass

    for decorator in op.get_decorators(*test, kind, dtype, {"op": op, "dtype": dtype}):
        # Being slow is no reason to skip, and the others only switch settings.
        if getattr(decorator, "__name__", "") not in ("slowTest", "with_tf32_off", "onlyNativeDeviceTypes"):
            function = decorator(function)
    return function


def _skip(op: Any, kind: str, dtype: torch.dtype, mode: str) -> str | None:
    if op.name in _DEPENDS_ON_DTYPE and (dtype.is_floating_point or dtype.is_complex):
        return "its result depends on the dtype, so float64 is no reference"
    if op.name in _ORDER_IS_FREE:
        return "the order of its results is free"
    for test in _TESTS[mode]:
        function = _decorated(op, test, kind, dtype)
        if getattr(function, "__unittest_expecting_failure__", False):
            return "PyTorch expects it to fail"
        try:
            function(_StandIn(kind))
        except unittest.SkipTest as skip:
            return f"PyTorch skips it: {skip}"
    return None


def _tolerance(op: Any, kind: str, dtype: torch.dtype) -> tuple[float, float]:
    """The loosest rtol and atol that PyTorch's tests grant this op beyond their defaults."""
    rtol = atol = 0.0
    for test in (*_TESTS["compiled"], *_TOLERANCE_TESTS):
        function = _decorated(op, test, kind, dtype)
        atol = max(atol, getattr(function, "precision_overrides", {}).get(dtype, 0))
        if override := getattr(function, "tolerance_overrides", {}).get(dtype):
            rtol, atol = max(rtol, override.rtol), max(atol, override.atol)
    return rtol, atol


@lru_cache(maxsize=1)
def _samples(name: str, dtype: torch.dtype, mode: str, seed: int) -> list[tuple[int, _Sample]]:
    """Made on the CPU, so that every device gets the same."""
    op = _OPS[name]
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    # Not `sample_inputs`, which seeds anew before each sample, and always alike.
    with torch.no_grad():
        made = list(enumerate(op.sample_inputs_func(op, "cpu", dtype, False)))
    if len(made) > _MOST_SAMPLES[mode]:
        made = sorted(random.Random(0).sample(made, _MOST_SAMPLES[mode]), key=lambda each: each[0])
    seen: Counter[str] = Counter()
    samples = []
    for index, given in made:
        outline = _digest(given, lambda tensor: tensor.shape)
        seen[outline] += 1
        content = _digest(given, lambda tensor: hashlib.sha1(_host(tensor).data.tobytes()).hexdigest())
        samples.append((index, _Sample(f"{outline} {seen[outline]}", content, given)))
    return samples


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(each, change) for each in value)
    if isinstance(value, dict):
        return {name: _mapped(each, change) for name, each in value.items()}
    return change(value)


def _digest(given: Any, describe: Callable[[torch.Tensor], object]) -> str:
    def content(value: Any) -> Any:
        return (value.dtype, describe(value)) if isinstance(value, torch.Tensor) else value

    text = repr(_mapped([given.input, given.args, given.kwargs], content))
    return hashlib.sha1(re.sub(r" at 0x\w+", "", text).encode()).hexdigest()


def _through_storage(tensor: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """A changed copy with the same strides and offset, which many samples are about."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.layout != torch.strided or not tensor.numel():
        return change(tensor)
    whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
    return change(whole).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _call(op: Any, function: Callable[..., Any], given: Any, change: Callable[[Any], Any]) -> list[torch.Tensor]:
    args = given.args if op.name in _INDICES_ON_HOST else _mapped(given.args, change)
    result = function(_mapped(given.input, change), *args, **_mapped(given.kwargs, change))
    if op.full_name in _SIGNS_ARE_FREE:
        result = given.output_process_fn_grad(result)
    return list(_tensors(result))


def _tensors(result: Any) -> Iterator[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        yield result
    elif isinstance(result, (list, tuple)):
        yield from (tensor for each in result for tensor in _tensors(each))
    elif isinstance(result, (int, float, complex)):
        yield torch.from_numpy(np.array(result))


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def _host(tensor: torch.Tensor) -> Tensor:
    wide = tensor.detach().cpu().to(_wide(tensor.dtype)).to_dense()
    return Tensor(_name(wide.dtype), wide.numpy(force=True))


def _on(device: str) -> Callable[[Any], Any]:
    def move(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _through_storage(value, lambda whole: whole.to(device, copy=True))
        return device if isinstance(value, (str, torch.device)) and str(value) == "cpu" else value

    return move


def _outputs(backend: Backend, op: Any, given: Any, mode: str) -> tuple[Message, list[Tensor]]:
    operator = op.op
    function = backend.in_mode(lambda *args, **keywords: operator(*args, **keywords), mode)
    outputs = _call(op, function, given, _on(backend.device))
    backend.synchronize()
    return {"dtypes": [_name(each.dtype) for each in outputs]}, [_host(each) for each in outputs]


def _references(op: Any, given: Any, dtype: torch.dtype) -> tuple[Message, list[Tensor]]:
    """Each output, and then the RMS distance that each moves when the inputs are jittered by one rounding."""
    generator = torch.Generator().manual_seed(0)

    def widening(jitter: bool) -> Callable[[Any], Any]:
        def widen(whole: torch.Tensor) -> torch.Tensor:
            wide = whole.to(_wide(whole.dtype), copy=True)
            if not (jitter and whole.layout == torch.strided and (whole.is_floating_point() or whole.is_complex())):
                return wide
            noise = torch.randn(wide.shape, generator=generator)
            return wide * (1 + noise.double() * (torch.finfo(whole.dtype).eps / 2))

        def change(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return _through_storage(value, widen)
            return _wide(value) if isinstance(value, torch.dtype) else value

        return change

    dtypes = [_name(each.dtype) for each in _call(op, op.op, given, _on("cpu"))]
    outputs = [_host(each) for each in _call(op, op.op, given, widening(jitter=False))]
    squares = [np.zeros(each.data.shape) for each in outputs]
    # A comparison has a right answer for equal inputs, which jitter would part.
    elementwise = isinstance(op, (UnaryUfuncInfo, BinaryUfuncInfo))
    exact = not (dtype.is_floating_point or dtype.is_complex) or (elementwise and dtypes == ["bool"])
    for _ in range(0 if exact else _JITTER_DRAWS):
        try:
            moved = _call(op, op.op, given, widening(jitter=True))
        except (RuntimeError, ValueError):
            continue  # it left the op's domain
        for total, output, other in zip(squares, outputs, map(_host, moved)):
            if other.data.shape == total.shape:
                gap = np.abs(np.subtract(other.data, output.data, dtype=np.result_type(output.data, float)))
                total += np.where(np.isfinite(gap), gap, 0) ** 2
    movements = [Tensor("float64", np.asarray(np.sqrt(total / _JITTER_DRAWS))) for total in squares]
    described = {"dtypes": dtypes, "summary": given.summary()[:300], "free_signs": op.full_name in _SIGNS_ARE_FREE}
    return described, outputs + movements
