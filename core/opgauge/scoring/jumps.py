"""At a jump or a kink the answer is free, unless the base agrees with the oracle there: then the head must too."""

from collections.abc import Mapping, Sequence

import numpy as np

from opgauge.calls.results import Results
from opgauge.cases.trial import Trial
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import is_inexact, spacing, widened
from opgauge.scoring.score import numbers_of


@np.errstate(all="ignore")
def settled_at_jumps(trial: Trial, expected: Mapping[str, Expected], sides: Sequence[Results]) -> dict[str, Expected]:
    """`sides` are the base's results and the head's, or one side's alone."""
    found = dict(expected)
    for name, own in expected.items():
        if own.jump is None:
            continue
        actual = [numbers_of(trial, each).get(name) for each in sides]
        distances = [
            np.abs(widened(each) - own.values) for each in actual if each is not None and each.shape == own.values.shape
        ]
        at_jump, left = own.jump > 0, np.zeros((), bool)
        if len(distances) == 2:
            left = at_jump & (distances[0] < own.jump / 16) & ~(distances[1] < own.jump / 4)
        # Jitter has made the unit as large as the jump.
        plain = spacing(np.maximum(np.abs(own.values), own.jump), own.dtype) if is_inexact(own.dtype) else 1
        found[name] = own._replace(unit=np.where(left, plain, own.unit), scored=(own.scored & ~at_jump) | left)
    return found
