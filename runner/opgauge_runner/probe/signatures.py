"""What stands between an op's flat list of arrays and a kernel's real call.

Reproducers carry these functions as source, so they use only each other, NumPy as `np`, and `sys`.
`xp` is the framework's array module.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def seed(value: int) -> None:
    import random

    random.seed(value)
    np.random.seed(value)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(value)


def outline(result: Any, arrays: list[Any]) -> Any:
    """Moves the result's arrays and numbers into `arrays`, and returns the rest with their positions in their place."""
    if hasattr(result, "__dataclass_fields__") and not isinstance(result, dict):
        result = vars(result)
    if isinstance(result, dict):
        return {str(key): outline(result[key], arrays) for key in sorted(result, key=str)}
    if isinstance(result, (tuple, list)):
        return [outline(each, arrays) for each in result]
    if result is None or isinstance(result, str):
        return result
    arrays.append(result)
    return len(arrays) - 1


def labels(form: Any) -> list[str]:
    """All of an outline that the arrays do not show: keys, texts and None."""
    if isinstance(form, dict):
        return [label for key, each in form.items() for label in [f"{key}:", *labels(each)]]
    if isinstance(form, list):
        return [label for each in form for label in labels(each)]
    return [] if isinstance(form, int) else [repr(form)]


def flatten(
    xp: Any, result: Any, expected: Sequence[Sequence[str]] = (), outlined: bool = False, like: Any = None
) -> list[Any]:
    """A result's arrays. Its labels must be one of those `expected`; if `outlined`, its outline comes last, as JSON."""
    arrays: list[Any] = []
    form = outline(result, arrays)
    if expected and labels(form) not in map(list, expected):
        found, wanted = (" ".join(each) or "arrays alone" for each in (labels(form), expected[0]))
        raise TypeError(f"the result holds {found}, and the baseline's holds {wanted}")
    if outlined:
        import json

        arrays.append(xp.asarray(np.array(list(json.dumps(form).encode()), np.uint8)))
    if getattr(like, "dtype", None) in (np.float16, np.float32):  # C extensions return any scalar as a Python float
        arrays = [like.dtype.type(each) if isinstance(each, float) else each for each in arrays]
    return [xp.asarray(each) if isinstance(each, (int, float, complex)) else each for each in arrays]


def rebuilt(form: Any, arrays: Sequence[Any]) -> Any:
    if isinstance(form, dict):
        return {key: rebuilt(each, arrays) for key, each in form.items()}
    if isinstance(form, list):
        return tuple(rebuilt(each, arrays) for each in form)
    return arrays[form] if isinstance(form, int) else form


def complaint(validator: Callable[..., Any], outputs: Sequence[Any], /, *arguments: Any, **keywords: Any) -> str | None:
    """What the validator has against a result, which comes as NumPy arrays with its outline last."""
    import json

    try:
        answer = validator(rebuilt(json.loads(outputs[-1].tobytes()), outputs), *arguments, **keywords)
    except AssertionError as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        return "; ".join(lines[:2])[:300] or "an assertion failed"
    return None if answer is None or np.all(answer) else "it returned False"


def repeated(xp: Any, call: Callable[[], list[Any]], seeds: int, most: int) -> list[Any]:
    """Each output under each seed, and under the first again. Of a large output, evenly spaced rows."""

    def thinned(array: Any) -> Any:
        size = int(np.prod(array.shape))
        if size > most:
            rows = array.reshape(-1, array.shape[-1] if array.shape[-1] <= most else 1)
            array = rows[:: -(-size // most)]
        return array.clone() if hasattr(array, "clone") else array.copy()

    draws = []
    for value in [*range(seeds), 0]:
        seed(value)
        draws.append([thinned(each) for each in call()])
    return [xp.stack(each) for each in zip(*draws)]


class Module:
    """A module, built under a fixed seed. Each call gives it its parameters and buffers, and then its arguments."""

    def __init__(
        self,
        build: Callable[[], Any],
        device: str,
        dtype: str,
        parameters: Sequence[str] | None = None,
        buffers: Sequence[str] = (),
        resets: bool = False,
        wide: bool = False,
    ) -> None:
        """With no list of `parameters` it keeps its own. One that `resets` starts each call as it was built."""
        seed(0)
        self.module = module = build()
        self.given: list[Any] = []
        self.built: list[Any] = []
        self.count = len(parameters or ())
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(module, torch.nn.Module):
            if parameters:
                raise NotImplementedError("it is no torch module, and so cannot take the baseline's parameters")
            return
        module.requires_grad_(False).to(device)
        if "float" in dtype:
            for each in module.parameters():
                each.data = each.to(getattr(torch, dtype)) if each.dtype == torch.float32 else each.data
            for part in module.modules():
                narrow = {name: each for name, each in part._buffers.items() if each is not None and not wide}
                part._buffers.update(
                    {
                        name: each.to(getattr(torch, dtype))
                        for name, each in narrow.items()
                        if each.dtype == torch.float32
                    }
                )
        if wide:
            module.double()
        own = dict(module.named_parameters())
        if parameters is not None and set(own) != set(parameters):
            lacks, adds = (
                ", ".join(sorted(each)) or "none" for each in (set(parameters) - set(own), set(own) - set(parameters))
            )
            raise NotImplementedError(f"its parameters are not the baseline's: it lacks {lacks}, and adds {adds}")
        own.update(module.named_buffers())
        tables = [table for part in module.modules() for table in (part._parameters, part._buffers, vars(part))]
        slots = [(table, key, each) for table in tables for key, each in table.items() if torch.is_tensor(each)]
        for name in [*(parameters or ()), *buffers]:
            self.given.append((name, [slot for slot in slots if slot[2] is own.get(name)]))
        if resets:
            self.built = [
                (table, key, each.clone()) for table, key, each in slots if not isinstance(each, torch.nn.Parameter)
            ]

    def __call__(self, state: Sequence[Any], /, *arguments: Any, **keywords: Any) -> Any:
        for table, key, each in self.built:
            table[key] = each.clone()
        for index, ((name, slots), value) in enumerate(zip(self.given, state)):
            for table, key, own in slots:
                if own.shape != value.shape:
                    shapes = f"{list(own.shape)}, and the baseline's has {list(value.shape)}"
                    raise NotImplementedError(f"its {name} has the shape {shapes}")
                # A call may write to a buffer, as batch norm does to its running mean.
                table[key] = value if index < self.count else value.clone()
        return self.module(*arguments, **keywords)
