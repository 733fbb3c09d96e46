"""PyTorch's op database: its entries, their outputs on the device, and their references in float64 on the CPU."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import random
import re
import unittest
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from opgauge.calls.results import Failure, Tensor
from opgauge.numerics import jitter
from opgauge.numerics.formats import Array, eps_of
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.functions import describe_error
from opgauge_runner.probe.opinfo_messages import ListOpEntries, OpEntry, OpSamples, RunSamples, Sample

with torch.backends.__allow_nonbracketed_mutation():  # the import would forbid setting any backend's flags afterwards
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

_OPS: dict[str, Any] = {op.full_name: op for op in op_db}
_DEFAULT_DTYPES = ("float32", "complex64", "int64", "bool")  # the first that an op has
_MOST_SAMPLES = {"eager": 200, "compiled": 2}  # each sample is compiled anew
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


def answer(backend: Backend, request: ListOpEntries | RunSamples) -> list[OpEntry] | OpSamples:
    if isinstance(request, ListOpEntries):
        return list(_entries(request, backend.device.partition(":")[0]))
    entry, found = request.entry, {}
    op, dtype = _OPS.get(entry.name), getattr(torch, entry.dtype)
    for key, sample, given in _samples(entry.name, dtype, entry.mode, request.seed) if op else ():
        try:
            with torch.no_grad():
                run = partial(_reference, dtype) if request.wide else partial(_on_the_device, backend, entry.mode)
                found[key] = run(op, sample, given)
        except Exception as error:
            failure = Failure("unsupported" if backend.means_unsupported(error) else "exception", describe_error(error))
            found[key] = sample._replace(failure=failure)
    return OpSamples(found)


def _entries(request: ListOpEntries, kind: str) -> Iterator[OpEntry]:
    for name, op in _OPS.items():
        if _is_random(op):
            continue
        usable = op.supported_dtypes(kind) & op.supported_dtypes("cpu")
        chosen = [each for each in request.dtypes or _DEFAULT_DTYPES if getattr(torch, each, None) in usable]
        for dtype, mode in itertools.product(chosen if request.dtypes else chosen[:1], request.modes):
            native = getattr(torch, dtype)
            skip = _skip(op, kind, native, mode) if mode in _TESTS else f"torch has no {mode} mode"
            yield OpEntry(name, dtype, mode, skip, _tolerance(op, kind, native))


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
def _samples(name: str, dtype: torch.dtype, mode: str, seed: int) -> list[tuple[str, Sample, Any]]:
    """Each with its key and PyTorch's own object. Made on the CPU, so that every device gets the same."""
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
        samples.append((f"{outline} {seen[outline]}", Sample(index, content), given))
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


def _on_the_device(backend: Backend, mode: str, op: Any, sample: Sample, given: Any) -> Sample:
    operator = op.op
    function = backend.in_mode(lambda *args, **keywords: operator(*args, **keywords), mode)
    outputs = _call(op, function, given, _on(backend.device))
    backend.synchronize()
    return sample._replace(dtypes=[_name(each.dtype) for each in outputs], outputs=[_host(each) for each in outputs])


def _reference(dtype: torch.dtype, op: Any, sample: Sample, given: Any) -> Sample:
    rng = jitter.generator()

    def evaluate(roundings: float) -> dict[str, Array]:
        def widen(whole: torch.Tensor) -> torch.Tensor:
            wide, size = whole.to(_wide(whole.dtype), copy=True), roundings and roundings * eps_of(_name(whole.dtype))
            is_jittered = size and wide.layout == torch.strided
            return torch.from_numpy(jitter.jittered(rng, wide.numpy(), size)) if is_jittered else wide

        def change(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return _through_storage(value, widen)
            return _wide(value) if isinstance(value, torch.dtype) else value

        return {str(at): _host(each).data for at, each in enumerate(_call(op, op.op, given, change))}

    def jittered(count: int) -> Iterator[dict[str, Array]]:
        for _ in range(count):
            with contextlib.suppress(RuntimeError, ValueError):  # it left the op's domain
                yield evaluate(0.5)

    dtypes, values = [_name(each.dtype) for each in _call(op, op.op, given, _on("cpu"))], evaluate(0)
    # A comparison has a right answer for equal inputs, which jitter would part.
    elementwise = isinstance(op, (UnaryUfuncInfo, BinaryUfuncInfo))
    exact = not (dtype.is_floating_point or dtype.is_complex) or (elementwise and dtypes == ["bool"])
    movements = jitter.movement(values, jittered(0 if exact else jitter.DRAWS))
    return sample._replace(
        dtypes=dtypes,
        outputs=[Tensor(each.dtype.name, each) for each in values.values()],
        movements=[Tensor.of(each) for each in movements.values()],
        summary=given.summary()[:300],
        has_free_signs=op.full_name in _SIGNS_ARE_FREE,
    )
