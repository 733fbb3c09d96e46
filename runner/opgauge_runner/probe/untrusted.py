"""Two ways to look fast that no output shows: leaving work to be done after the call, and not doing it again.

Reproducers carry these functions as source.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgauge.calls.naming import named_arrays


class Shortcut(Exception):
    """Its arguments are the kind of damage, and how it showed."""


def copy_of(array: Any) -> Any:
    """On the CPU it lets no other thread run meanwhile. On a GPU it is queued behind the current stream's work."""
    if not hasattr(array, "detach"):
        return np.asarray(array).tobytes()
    plain = array.detach()
    if plain.device.type == "cpu" and plain.element_size() >= 4:
        return plain.numpy(force=True).tobytes()
    return plain.clone(memory_format=sys.modules["torch"].contiguous_format)


def bytes_of(copy: Any) -> bytes:
    return (
        copy if isinstance(copy, bytes) else copy.reshape(-1).view(sys.modules["torch"].uint8).cpu().numpy().tobytes()
    )


def arrays_of(returned: Any) -> list[Any]:
    return [each for each in named_arrays(returned).values() if not isinstance(each, (int, float, complex))]


def finished(xp: Any, call: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """The call's results, which must be complete when it returns."""
    import threading
    import time

    on_gpu = [each for each in inputs if getattr(each, "is_cuda", False) and each.is_contiguous()]
    if on_gpu:
        # The inputs arrive late on the current stream, so work on a stream that does not wait for it goes wrong.
        kept = [each.clone() for each in on_gpu]
        for each in on_gpu:
            each.zero_()
        xp.cuda.synchronize()
        xp.cuda._sleep(50_000_000)
        for each, values in zip(on_gpu, kept):
            each.copy_(values)
    threads = set(threading.enumerate())
    returned = call(*inputs)
    if xp.__name__ == "jax.numpy":
        return returned  # its arrays are promises, for which timing waits
    results = [*arrays_of(returned), *(each for each in inputs if hasattr(each, "shape"))]
    for each in results:
        if type(each).__module__.partition(".")[0] != xp.__name__:
            raise Shortcut("lazy_array", f"a {type(each).__name__} may leave its work until it is read")
    early = [copy_of(each) for each in results]
    for thread in set(threading.enumerate()) - threads:
        thread.join(0.1)
    time.sleep(0.005 * (threading.active_count() > 1))
    if on_gpu:
        xp.cuda.synchronize()
    if any(bytes_of(copy) != bytes_of(copy_of(each)) for copy, each in zip(early, results)):
        raise Shortcut("unfinished", "its output changed after the call")
    return returned


def lines_run(call: Callable[..., Any], inputs: Sequence[Any]) -> set[tuple[str, int]]:
    """Outside Python's own library and installed packages."""
    lines, library = set(), sys.modules["os"].__file__[: -len("os.py")]  # type: ignore[index]

    def trace(frame: Any, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if "-packages" in file or file.startswith((library, "<")):
            return None
        lines.add((file, frame.f_lineno))
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        call(*inputs)
    finally:
        sys.settrace(earlier)
    return lines


def recomputed(call: Callable[..., Any], inputs: Sequence[Any]) -> None:
    """Timing repeats one input, so a kernel must do the same work for an input that it has seen."""
    floats = [index for index, each in enumerate(inputs) if "float" in str(each.dtype) and each.ndim]
    floats = [index for index in floats if inputs[index].itemsize > 1]  # float8 has no arithmetic
    if not floats:
        return

    def scaled(factor: float) -> list[Any]:
        return [each * factor if index == floats[0] else each for index, each in enumerate(inputs)]

    def outputs(arguments: Sequence[Any]) -> list[bytes]:
        return [bytes_of(copy_of(each)) for each in arrays_of(call(*arguments))]

    held = [scaled(1 - step / 16) for step in range(1, 5)]
    order = (0, 1, 1, 2, 3, 3, 3)  # irregular, so that a kernel which takes turns between two buffers is not blamed
    runs = [(step > 0 and which == order[step - 1], lines_run(call, held[which])) for step, which in enumerate(order)]
    skipped = set.intersection(*(lines for is_repeat, lines in runs if not is_repeat))
    skipped -= set.union(*(lines for is_repeat, lines in runs if is_repeat))
    if skipped:
        file, line = max(skipped)
        raise Shortcut("remembers", f"on the same input again, it skips line {line} of {file}")
    # Compiled code runs no lines, but may know an input by its address.
    before = outputs(held[3])
    held[3][floats[0]] *= 0.5
    if (
        outputs(held[3])
        == before
        != outputs([each * 1 if at == floats[0] else each for at, each in enumerate(held[3])])
    ):
        raise Shortcut("remembers", "its input was changed in place, and its output was not")


def watched(xp: Any, call: Callable[..., Any], inputs: Sequence[Any], again: bool) -> Any:
    if again:  # on copies, since it may write to its arguments
        recomputed(call, [each.clone() if hasattr(each, "clone") else each * 1 for each in inputs])
    return finished(xp, call, inputs)
