"""Names for the arrays in whatever a function returns. Reproducers carry these functions as source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

UPSTREAM = "upstream_gradient"  # that a test's backward pass starts from; the search moves it as it does a parameter


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, dict):
        value = vars(value)
    if isinstance(value, dict):
        for own in sorted(value, key=str):
            yield from _leaves(value[own], f"{key}[{own}]")
    elif isinstance(value, (tuple, list)):
        for index, each in enumerate(value):
            yield from _leaves(each, key and f"{key}[{index}]")
    else:
        yield key, value


def named_leaves(result: Any, name: str = "out") -> dict[str, Any]:
    """Each array, number, text and None: `out` alone, or `out[0]` and `out[1]` however they nest, or `out[key]`."""
    leaves = list(_leaves(result))
    if len(leaves) == 1 and not leaves[0][0]:
        return {name: leaves[0][1]}
    return {name + (key or f"[{index}]"): value for index, (key, value) in enumerate(leaves)}


def named_arrays(result: Any, name: str = "out") -> dict[str, Any]:
    leaves = named_leaves(result, name)
    return {key: value for key, value in leaves.items() if value is not None and not isinstance(value, str)}


def outline_of(result: Any, name: str = "out") -> Any:
    """As plain data, with {"array": name} in the place of each array and {"dict": ...} around each dict."""
    names = iter(named_leaves(result, name))

    def outlined(value: Any) -> Any:
        if hasattr(value, "__dataclass_fields__") and not isinstance(value, dict):
            value = vars(value)
        if isinstance(value, dict):
            return {"dict": {str(key): outlined(value[key]) for key in sorted(value, key=str)}}
        if isinstance(value, (tuple, list)):
            return [outlined(each) for each in value]
        own = next(names)
        return value if value is None or isinstance(value, str) else {"array": own}

    return outlined(result)


def rebuilt(outline: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(outline, list):
        return tuple(rebuilt(each, arrays) for each in outline)
    if not isinstance(outline, dict):
        return outline
    if "array" in outline:
        return arrays[outline["array"]]
    return {key: rebuilt(each, arrays) for key, each in outline["dict"].items()}
