"""What a case needs of memory, so that one which cannot fit is refused before it is begun."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opgauge.cases.case import Case
from opgauge.errors import OpgaugeError
from opgauge.units import format_quantity

# For each element: the input and its results on each side, what is expected of them, and the oracle's own work.
_BYTES = {False: 24, True: 40}
_limit: ContextVar[tuple[float, str]] = ContextVar("limit", default=(math.inf, ""))


class DoesNotFit(OpgaugeError):
    pass


@contextmanager
def memory_limit(limit: float, source: str) -> Iterator[None]:
    """`source` says whose it is, as in "the suite allows"."""
    token = _limit.set((limit, source))
    try:
        yield
    finally:
        _limit.reset(token)


def refuse_if_too_large(case: Case) -> None:
    needed, (limit, source) = case.size * _BYTES[bool(case.gradient)], _limit.get()
    if needed > limit:
        raise DoesNotFit(
            f"it needs {format_quantity(needed, 'B')} of memory, and {source} {format_quantity(limit, 'B')}"
        )
