"""A baseline as the oracle, and a validator as the judge. They run in a probe that never imports a kernel."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgauge_runner.probe import float64, signatures
from opgauge_runner.probe.arguments import upstream_for
from opgauge_runner.probe.backends.base import Backend, input_names
from opgauge_runner.probe.examples import Broken, read_examples, read_state, refuse_if_large
from opgauge_runner.probe.functions import Functions, array_module, describe_error, keyword_sources, load
from opgauge_runner.probe.wire import Message, Tensor

Array = NDArray[Any]
Reply = tuple[Message, list[Tensor]]
_EPS = {"float64": 2.0**-46, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}  # float64's is magnified
_EPS |= {"complex64": _EPS["float32"], "complex128": _EPS["float64"], "float8_e4m3fn": 2.0**-3, "float8_e5m2": 0.25}
_JITTERS, _JITTERS_WHEN_LARGE, _LARGE = 6, 3, 2**21


class Yardsticks:
    def __init__(self, backend_class: type[Backend]) -> None:
        self._backend_class = backend_class
        self._backends: dict[str, Backend] = {}
        self._functions: dict[tuple[str, ...], Functions] = {}

    def answer(self, request: Message, tensors: list[Tensor]) -> Reply:
        backend = self._backend(request, request["device"])
        array_module(backend)
        try:
            if request["task"] == "examples":
                return read_examples(backend, request)
            if request["task"] == "state":
                return read_state(backend, request)
            if request["task"] == "find":
                load(request["path"])
                return {"files": _own_files()}, []
            if request["task"] == "validate":
                return _validate(request, tensors), []
            reply: Reply = getattr(_Baseline(self, request, tensors), request["task"])()
        except Broken as broken:
            return {"broken": str(broken)}, []
        except Exception as error:
            return {"broken": f"raised {describe_error(error)}"}, []
        return reply

    def _backend(self, request: Message, device: str) -> Backend:
        if device not in self._backends:
            options = request["options"] if device == request["device"] else {}
            self._backends[device] = self._backend_class(device, request["threads"], options)
        return self._backends[device]

    def backend(self, request: Message, wide: bool) -> Backend:
        """Where the device has no float64, the oracle runs on the CPU."""
        backend = self._backend(request, request["device"])
        if wide and backend.device != "cpu" and array_module(backend) == "torch":
            try:
                third = backend.to_numpy(backend.to_native(Tensor("float64", np.ones(1))) / 3).data[0]
            except (TypeError, RuntimeError):
                third = None
            if third != 1 / 3:
                return self._backend(request, "cpu")
        return backend

    def function(self, backend: Backend, request: Message, **changes: Any) -> Callable[..., Any]:
        key = (backend.device, request["op"], request["path"])
        if key not in self._functions:
            self._functions[key] = Functions(backend, {request["op"]: request["path"]}, [])
        call = {**request, "form": "plain", "mode": "eager", **changes}
        return self._functions[key].resolve(call | {"signature": call["signature"] | {"untrusted": False}}).call


def _own_files() -> list[str]:
    """Of the loaded modules that are neither installed, nor Python's, nor the probe's."""
    others = (str(Path(os.__file__).parent), str(Path(__file__).parents[1]))
    files = {vars(each).get("__file__") for each in list(sys.modules.values()) if isinstance(each, ModuleType)}
    outside = [file for file in files if file and "-packages" not in file and not file.startswith(others)]
    return sorted(file for file in outside if Path(file).is_file())


def _is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc"


def _widened(tensor: Tensor) -> Array:
    """In float64 or complex128, if it is a float of any width."""
    if tensor.dtype == "bfloat16":
        return (tensor.data.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    if "float8" in tensor.dtype:
        return tensor.as_array().astype(np.float64)
    return tensor.data.astype(np.result_type(tensor.data, np.float64)) if _is_inexact(tensor.data) else tensor.data


class _Baseline:
    """One case, run on the baseline. `tensors` have a leading axis for the draws."""

    def __init__(self, yardsticks: Yardsticks, call: Message, tensors: list[Tensor]) -> None:
        self._yardsticks, self._call, self._tensors = yardsticks, call, tensors
        self._count = len(call["operands"])
        self._arguments = self._count - len(call["signature"]["parameters"] or ()) - len(call["signature"]["buffers"])
        self._rng = np.random.default_rng(0)
        self._plain_backend, self._wide_backend = (yardsticks.backend(call, wide) for wide in (False, True))

    def _run(
        self, backend: Backend, function: Callable[..., Any], tensors: Sequence[Tensor], wide: bool = False
    ) -> list[Tensor]:
        values = [backend.to_native(each) for each in tensors[: self._count]]
        if array_module(backend) == "numpy" and wide:
            values = [each.view(float64.WideArray) for each in values]
        if not self._call["gradient"]:
            results = function(*values)
        else:
            outputs, backward = backend.differentiate(function, values, self._call["gradient"])
            pool = Tensor(tensors[-1].dtype, tensors[-1].data[None])
            results = backward(upstream_for(backend, pool, 0, outputs))
        refuse_if_large(results, "an output")
        return [Tensor(dtype, np.array(data)) for dtype, data in map(backend.to_numpy, results)]

    def _plain(self, draw: int, **changes: Any) -> list[Tensor]:
        """As the user would run it, in the case's own dtype."""
        function = self._yardsticks.function(self._plain_backend, self._call, **changes)
        return self._run(
            self._plain_backend, function, [Tensor(dtype, data[draw, ...]) for dtype, data in self._tensors]
        )

    def _wide(self, arrays: Sequence[Array], seed: int | None = None, **changes: Any) -> list[Array]:
        backend = self._wide_backend
        function = self._yardsticks.function(backend, self._call, wide=True, **changes)
        lifted = {"torch": float64.torch_in_float64, "jax.numpy": float64.jax_in_float64}.get(
            array_module(backend), lambda: float64.numpy_in_float64(load(self._call["path"])[0])
        )
        tensors = [Tensor(each.dtype.name, np.asarray(each)) for each in arrays]
        for index, own in enumerate(self._tensors):
            if "float8" in own.dtype:  # a storage format, which the baseline decodes itself
                tensors[index] = Tensor(own.dtype, tensors[index].data.astype(own.as_array().dtype).view(np.uint8))
        if seed is not None:
            signatures.seed(seed)
        try:
            with lifted():
                results = self._run(backend, function, tensors, wide=True)
        except Broken:
            raise
        except Exception as error:
            self._plain(0, **changes)  # if it raises here too, float64 is not the cause
            raise Broken(f"cannot run in float64: {describe_error(error)}") from None
        if narrow := [each.dtype for each in results if each.dtype in float64.WIDER]:
            raise Broken(f"cannot run in float64: given float64 inputs, it returns {narrow[0]}")
        return [_widened(each) for each in results]

    def _inputs(self, draw: int) -> list[Array]:
        return [_widened(Tensor(dtype, data[draw, ...])) for dtype, data in self._tensors]

    def survey(self) -> Reply:
        """What planning needs: the result's form, and whether it depends on earlier calls or on chance."""
        inputs, signature = self._inputs(0), self._call["signature"]
        outlined = signature | {"outlined": True}
        *first, form = self._wide(inputs, 0, signature=outlined)
        found = {"labels": signatures.labels(json.loads(form.tobytes())), "resets": False, "random": False}
        start = first
        if (
            self._call["thorough"]
            and signature["is_module"]
            and _differ(first, self._wide(inputs, 0, signature=outlined))
        ):
            found["resets"], outlined = True, outlined | {"resets": True}
            start = self._wide(inputs, 0, signature=outlined)
        if self._call["thorough"]:
            found["random"] = _differ(start, self._wide(inputs, 1, signature=outlined))
        found["files"] = _own_files()
        return found, [Tensor(each.dtype.name, each) for each in first]

    def reference(self) -> Reply:
        return {}, [Tensor(each.dtype.name, each) for each in self._wide(self._inputs(0))]

    def samples(self) -> Reply:
        """Of a random op."""
        return {}, [Tensor(dtype, data[None]) for dtype, data in self._plain(0)]

    def oracle(self) -> Reply:
        """For each output, its values and how far they move when the inputs are jittered by one rounding."""
        draws = range(self._call["draws"])
        values = [self._wide(self._inputs(draw)) for draw in draws]
        movements = [self._movements(self._inputs(draw), values[draw]) for draw in draws]
        try:
            plain = self._plain(0)
        except Exception:
            plain = []  # the framework lacks the op in this dtype, as its run for the bar will show
        if [each.data.shape for each in plain] == [each.shape for each in values[0]]:
            for index, (own, exact) in enumerate(zip(map(_widened, plain), values[0])):
                noise = _size(own - exact) if _is_inexact(exact) else 0
                if _size(exact) < 1e-6 * noise:  # terms that cancel exactly, as a bias's gradient before a norm does
                    for each in movements:
                        each[index] = np.maximum(each[index], noise)
        reply = {"dtypes": [each.dtype for each in plain], "flat": self._is_flat(values, movements[0])}
        stacked = [np.stack(each) for part in (values, movements) for each in zip(*part)]
        return reply, [Tensor(each.dtype.name, each) for each in stacked]

    def _moved(self, inputs: list[Array], size: Callable[[str], float], *, state: bool) -> list[Array]:
        moved = list(inputs)
        for index, array in enumerate(inputs):
            if _is_inexact(array) and (state or not self._arguments <= index < self._count):
                noise = self._rng.standard_normal(array.shape, np.float32)
                moved[index] = array + array * noise * size(self._tensors[index].dtype)
        return moved

    def _movements(self, inputs: list[Array], values: list[Array]) -> list[Array]:
        count = _JITTERS if sum(each.size for each in [*inputs, *values]) < _LARGE else _JITTERS_WHEN_LARGE
        scales = [0.5] * count
        if not all(map(_is_inexact, values)):  # an index or a flag that a few roundings can turn has no one right value
            scales += [1.5 if "16" in self._call["dtype"] else 4] * 4
        totals = [np.zeros(each.shape) for each in values]
        for scale in scales:
            others = self._wide(self._moved(inputs, lambda dtype: scale * _EPS[dtype], state=True))  # noqa: B023
            for index, (value, other) in enumerate(zip(values, others)):
                if other.shape == value.shape and not _is_inexact(value):
                    totals[index] = totals[index] + (other != value)
                elif other.shape == value.shape and scale < 1:
                    distance = np.abs(other - value)
                    totals[index] = np.hypot(totals[index], np.where(np.isfinite(distance), distance, 0))
        magnified = 64 if self._call["dtype"] in ("float64", "complex128") else 1
        return [np.asarray(each / (magnified * count**0.5)) for each in totals]

    def _is_flat(self, values: list[list[Array]], movements: list[Array]) -> bool:
        """Whether a kernel that ignores its inputs could pass: one value throughout, or the same for any input."""
        inputs, first = self._inputs(0), values[0]
        free = [index for index, each in enumerate(inputs[: self._arguments]) if _is_inexact(each) and each.size]
        if not free or not any(each.size for each in first):
            return False
        eps = _EPS.get(self._call["dtype"], 0)

        def alike(others: Sequence[Array]) -> bool:
            # Closer than a kernel's own rounding can be told from.
            return all(
                other.shape == value.shape
                and np.isclose(other, value, rtol=eps, atol=2 * _size(moves), equal_nan=True).all()
                if _is_inexact(value)
                else np.array_equal(other, value)
                for other, value, moves in zip(others, first, movements)
            )

        if not all(alike(each) for each in values[1:]):
            return False
        if alike([np.full_like(each, each.flat[0]) if each.size else each for each in first]):
            return all(alike(self._wide(self._moved(inputs, lambda dtype: 0.25, state=False))) for _ in range(3))
        fresh = {index: self._rng.standard_normal(inputs[index].shape).astype(inputs[index].dtype) for index in free}
        if self._call["gradient"] or any(not _is_inexact(each) for each in inputs[: self._arguments]):
            return False  # it may follow the upstream gradient or the integers, which a stub does not know
        try:
            return alike(self._wide([fresh.get(index, each) for index, each in enumerate(inputs)]))
        except Exception:
            return False  # it refuses such inputs, so it does look at them


def _size(array: Array) -> float:
    finite = np.abs(array[np.isfinite(array)]).astype(np.float64)
    return float(np.sqrt(np.mean(finite**2))) if finite.size else 0.0


def _differ(one: Sequence[Array], other: Sequence[Array]) -> bool:
    """By more than the order of a parallel sum explains."""
    return any(
        a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=1e-9 * _size(a), equal_nan=True)
        for a, b in zip(one, other)
    )


def _validate(call: Message, tensors: list[Tensor]) -> Message:
    """`tensors` are the case's operands and then the kernel's outputs, the last of which is their outline."""
    validator, count = load(call["path"])[0], len(call["operands"])
    arrays = [
        _widened(each).astype(np.float32) if each.dtype != each.data.dtype.name else each.data for each in tensors
    ]
    arguments = ", ".join([call["signature"]["arguments"], *keyword_sources(call["defaults"] | call["keywords"])])
    for draw in range(call["draws"]):
        own = [each[draw, ...].copy() for each in arrays]
        names = {"np": np, "xp": _Names(), "judge": partial(signatures.complaint, validator, own[count:])}
        if found := eval(f"judge({arguments})", names | dict(zip(input_names(count), own))):
            return {"rejected": found}
    return {}


class _Names:
    """A validator needs no framework, so it is given a dtype as its name."""

    def __getattr__(self, name: str) -> str:
        return name
