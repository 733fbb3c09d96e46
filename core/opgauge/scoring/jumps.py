"""At a jump or a kink the answer is free, unless the base agrees with the oracle there: then the head must too."""

from collections.abc import Mapping, Sequence

import numpy as np

from opgauge.calls.results import Results
from opgauge.cases.trial import Trial
from opgauge.numerics.errors import Expected, least_jump
from opgauge.numerics.formats import Array, is_inexact, spacing, widened
from opgauge.scoring.score import numbers_of


@np.errstate(all="ignore")
def settled_at_jumps(trial: Trial, expected: Mapping[str, Expected], sides: Sequence[Results]) -> dict[str, Expected]:
    """`sides` are the base's results and the head's, or one side's alone."""
    actual = [numbers_of(trial, each) for each in sides]

    def distances_of(name: str) -> list[Array]:
        right = expected[name].values
        return [
            np.abs(widened(each[name]) - right) for each in actual if name in each and each[name].shape == right.shape
        ]

    def is_off(name: str) -> bool:
        own, least = expected[name], least_jump(expected[name]) / 2
        return any((own.scored & ~(each <= least) & np.isfinite(own.values)).any() for each in distances_of(name))

    # A jump matters only to a side that is on its other edge.
    is_due = not trial.case.op.oracle.formula and any(map(is_off, expected))
    found = dict(trial.case.op.oracle.with_jumps(trial, expected) if is_due else expected)
    for name, own in found.items():
        if own.jump is None:
            continue
        distances = distances_of(name)
        at_jump, left = own.jump > 0, np.zeros((), bool)
        if len(distances) == 2:
            left = at_jump & (distances[0] < own.jump / 16) & ~(distances[1] < own.jump / 4)
        # Jitter has made the unit as large as the jump.
        plain = spacing(np.maximum(np.abs(own.values), own.jump), own.dtype) if is_inexact(own.dtype) else 1
        found[name] = own._replace(unit=np.where(left, plain, own.unit), scored=(own.scored & ~at_jump) | left)
    return found
