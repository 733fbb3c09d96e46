"""Guard bands: known bytes around an array, which show a store beyond its ends and spoil a load from there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from opgauge.calls.results import Damage

BAND_BYTES = 4096  # a multiple of every alignment that an allocator promises


def guard_word(number: int) -> int:
    """Repeated, it is NaN in every float dtype. Each buffer has its own, so that a copied band shows too."""
    return 0x7FF8 + number % 8


def damage_to(name: str, word: int, before: bytes, after: bytes, size: int) -> Damage | None:
    """`before` and `after` are the bands of a buffer of `size` bytes, as they are now."""
    pattern = word.to_bytes(2, "little") * (BAND_BYTES + 16)
    if after != pattern[size % 2 :][: len(after)]:
        return "past_the_end", f"the memory after {name} was written"
    if before != pattern[: len(before)]:
        return "before_the_start", f"the memory before {name} was written"
    return None


def is_custom_op(op: Any) -> bool:
    """Of those that reach a dispatch mode of torch's, any that does not come with torch."""
    own = ("aten", "prim", "prims", "higher_order", "profiler", "quantized", "mkl", "mkldnn", "onednn", "inductor")
    return op.namespace not in own and "c10d" not in op.namespace


class Guards:
    """Those of one call. This class guards nothing, as for a framework whose arrays cannot be written."""

    def __init__(self) -> None:
        self.custom_ops: dict[str, None] = {}  # those of torch.library that the call ran
        self.unchecked: dict[str, str] = {}  # what could not be watched, and why

    def around(self, value: Any, name: str) -> Any:
        """A copy of the array between guard bands."""
        return value

    @contextlib.contextmanager
    def allocations(self) -> Iterator[None]:
        """Inside, what is allocated gets guard bands too, and poison where it would be uninitialised."""
        yield

    def damage(self) -> Damage | None:
        return None


class NumpyGuards(Guards):
    def __init__(self) -> None:
        super().__init__()
        self._buffers: list[tuple[str, int, Any, int]] = []

    def around(self, value: Any, name: str) -> Any:
        if not value.size:
            return value
        word, size = guard_word(len(self._buffers)), value.nbytes
        buffer = np.full(BAND_BYTES + (size + 1) // 2, word, "<u2").view(np.uint8)
        self._buffers.append((name, word, buffer, size))
        guarded = buffer[BAND_BYTES : BAND_BYTES + size].view(value.dtype).reshape(value.shape)
        guarded[...] = value
        return guarded

    def damage(self) -> Damage | None:
        found = (
            damage_to(name, word, buffer[:BAND_BYTES].tobytes(), buffer[BAND_BYTES + size :].tobytes(), size)
            for name, word, buffer, size in self._buffers
        )
        return next(filter(None, found), None)
