"""From a user's examples to flat lists of arrays, and the source text that puts them together again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from opgauge.calls import layouts
from opgauge.calls.call import Argument, variables
from opgauge.calls.results import Tensor
from opgauge_runner.probe import messages
from opgauge_runner.probe.backends.base import Backend, Broken
from opgauge_runner.probe.functions import array_module, literal, load
from opgauge_runner.probe.sampling import seed

MOST_EXAMPLES = 200
_FRESH_SEED = "int(np.random.randint(2**31))"


def read_examples(backend: Backend, request: messages.ReadExamples) -> list[messages.Example]:
    if array_module(backend) != "jax.numpy":
        return _read_examples(backend, request)
    # As in the user's own programs, arrays are float32 unless their module turns x64 on.
    configure = sys.modules["jax"].config.update
    configure("jax_enable_x64", False)
    try:
        return _read_examples(backend, request)
    finally:
        configure("jax_enable_x64", backend.options["x64"])


def _read_examples(backend: Backend, request: messages.ReadExamples) -> list[messages.Example]:
    make = load(request.path)[0]
    seed(0)
    found: list[messages.Example] = []
    for example in make(**request.keywords):
        if len(found) == MOST_EXAMPLES:
            raise Broken(f"yields more than {MOST_EXAMPLES} examples")
        found.append(example_of(*_parts(example), request.parameters, backend.to_numpy))
    return found


def _parts(example: Any) -> tuple[Iterable[Any], Mapping[str, Any]]:
    is_pair = isinstance(example, (tuple, list)) and len(example) == 2
    if not (is_pair and isinstance(example[0], (tuple, list)) and isinstance(example[1], Mapping)):
        raise Broken("must yield (args, keywords) for each case: a tuple and a dict, as in ((x, y), {})")
    return example[0], example[1]


def _on_the_host(value: Any) -> Tensor:
    if type(value).__module__.startswith("torch"):
        from opgauge_runner.probe.backends.torch_backend import TorchBackend

        return TorchBackend.to_numpy(None, value)  # type: ignore[arg-type]
    return Tensor.of(value)


def example_of(
    positional: Iterable[Any],
    keywords: Mapping[str, Any],
    parameters: Sequence[str],
    to_numpy: Callable[[Any], Tensor] = _on_the_host,
) -> messages.Example:
    return _Reader(to_numpy).read(positional, keywords, parameters)


class _Reader:
    def __init__(self, to_numpy: Callable[[Any], Tensor]) -> None:
        self._to_numpy = to_numpy
        self.arrays: dict[str, Any] = {}
        self.values: list[str] = []  # the Python values, for the case's id

    def read(
        self, positional: Iterable[Any], keywords: Mapping[str, Any], parameters: Sequence[str]
    ) -> messages.Example:
        listed = [
            (f"arg{at}", parameters[at] if at < len(parameters) else f"arg{at}", each)
            for at, each in enumerate(positional)
        ]
        arguments, values = list[Argument](), {}
        for place, name, value in [*listed, *((name, name, each) for name, each in keywords.items())]:
            self.values, self._names = [], (place, name)
            source = self._source(value, place)
            arguments.append(Argument(name, source, len(arguments) < len(listed), ",".join(self.values)))
            if _is_plain(value):
                values[name] = tuple(value) if isinstance(value, (tuple, list)) else value
        arrays = self.arrays.values()
        # A generator may go on to change what it has yielded.
        read = {name: self._to_numpy(each) for name, each in self.arrays.items()}
        tensors = {name: Tensor(dtype, data.copy()) for name, (dtype, data) in read.items()}
        differentiated = [bool(getattr(each, "requires_grad", False)) for each in arrays]
        return messages.Example(tuple(arguments), values, tensors, list(map(_layout, arrays)), differentiated)

    def _source(self, value: Any, place: str) -> str:
        if generator := self._generator(value):
            return generator
        if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, (type, np.generic)):
            self.arrays[place.replace(*self._names, 1)] = value
            return variables(len(self.arrays))[-1]
        if isinstance(value, Mapping):
            items = [f"{literal(key)}: {self._source(each, f'{place}.{key}')}" for key, each in value.items()]
            return f"{{{', '.join(items)}}}"
        if isinstance(value, (tuple, list)):
            arrays, values = len(self.arrays), len(self.values)
            parts = [self._source(each, f"{place}.{index}") for index, each in enumerate(value)]
            if len(self.arrays) == arrays:
                self.values[values:] = [f"{place}=({','.join(parts)})".replace(" ", "").replace("'", "")]
            if hasattr(value, "_fields"):
                return f"__import__('collections').namedtuple('Arguments', {value._fields})({', '.join(parts)})"
            return f"[{', '.join(parts)}]" if isinstance(value, list) else f"({''.join(each + ', ' for each in parts)})"
        text = _value_source(value, place)
        self.values.append(f"{place}={value if isinstance(value, (str, float)) else text.removeprefix('xp.')}")
        return text

    def _generator(self, value: Any) -> str | None:
        """A source of random numbers is made anew for each call, so that the call's seed decides what it gives."""
        if isinstance(value, np.random.Generator):
            return f"np.random.default_rng({_FRESH_SEED})"
        torch, kind = sys.modules.get("torch"), str(getattr(value, "dtype", ""))
        if torch and isinstance(value, torch.Generator):
            return f"xp.Generator('{value.device}').manual_seed({_FRESH_SEED})"
        if kind.startswith("key<"):
            return f"__import__('jax').random.key({_FRESH_SEED})"
        is_old_key = kind == "uint32" and value.shape == (2,) and type(value).__module__.startswith("jax")
        return f"__import__('jax').random.PRNGKey({_FRESH_SEED})" if is_old_key else None


def _is_plain(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(type(each) is int for each in value) and not hasattr(value, "_fields")
    return value is None or type(value) in (bool, int, float, str)


def _value_source(value: Any, place: str) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int, float, complex, str, slice):
        return literal(value)
    kind = f"{type(value).__module__}.{type(value).__name__}"
    if kind in ("torch.dtype", "torch.memory_format"):
        return "xp" + str(value).removeprefix("torch")
    if kind == "torch.device":
        return f"xp.device('{value}')"
    if isinstance(value, np.dtype) or kind.endswith("_ScalarMeta") or value in np.sctypeDict.values():
        return f"xp.{np.dtype(value).name}"
    raise Broken(f"gives a {type(value).__name__} as {place}; an argument is an array, a plain value, a list or a dict")


def _layout(array: Any) -> str:
    """The named layout that is most like the array's own."""
    if isinstance(array, np.ndarray):
        strides = [each // array.itemsize for each in array.strides]
    elif hasattr(array, "stride"):
        strides = list(array.stride())
    else:
        return "contiguous"
    shape, rank = tuple(array.shape), len(array.shape)
    swaps = [f"swap{one}-{other}" for one, other in combinations(range(rank), 2)]
    names = [
        "contiguous",
        "transposed",
        "channels_last",
        *swaps,
        "fortran",
        "fused",
        "step2",
        "broadcast",
        "broadcast_all",
    ]
    if np.array_equal(strides, np.cumprod([1, *shape[:0:-1]])[::-1][:rank]):
        return "contiguous"
    blank = Tensor("uint8", np.zeros(shape, np.uint8))

    def character(steps: Iterable[int]) -> tuple[Any, ...]:
        moving = [(abs(step), axis) for axis, step in enumerate(steps) if shape[axis] > 1]
        dense = sum(step * (shape[axis] - 1) for step, axis in moving) + 1 == blank.data.size
        repeats = [axis for step, axis in moving if not step]
        return repeats, [axis for _, axis in sorted(moving)], min(moving, default=(1, 0))[0] == 1, dense

    best, own = ("contiguous", -1), character(strides)
    for name in names if blank.data.size else ():
        if layouts.fits(name, rank):
            other = character(layouts.view(layouts.buffer_for(blank, name), name, shape).strides)
            likeness = sum(weight for weight, a, b in zip((8, 4, 2, 1), own, other) if a == b)
            best = max(best, (name, likeness), key=lambda each: each[1])
            if own == other:
                break
    return best[0]
