from dataclasses import replace

import numpy as np
import pytest

from opgauge.cases.trial import Trial
from opgauge.cases.variations import is_strided
from opgauge.catalogue.ops import CATALOGUE
from opgauge.oracles.catalogue import CatalogueOracle, framework_op
from opgauge.oracles.directions import is_projected
from opgauge.suite.generation import accuracy_cases


@pytest.mark.parametrize("name", [name for name, op in CATALOGUE.items() if op.stacks and op.has_gradient])
def test_a_stack_of_points_gives_the_gradient_that_one_at_a_time_does(name):
    op, one_at_a_time = framework_op(name), CatalogueOracle(replace(CATALOGUE[name], stacks=False))
    cases = accuracy_cases(op, "float32", (), gradients=True, exhaustive=False)
    # For each set of keywords the last case, which has the smallest shape.
    small = [case for case in cases if case.gradient and not (is_strided(case) or is_projected(case))]
    chosen = {(*case.keywords,): case for case in small}
    assert chosen
    for case in chosen.values():
        stacked, looped = (each.expected(Trial.of(case, 0)).values() for each in (op.oracle, one_at_a_time))
        for one, other in zip(stacked, looped, strict=True):
            assert np.mean(one.scored == other.scored) > 0.95, case.id
            assert (np.abs(one.values - other.values) <= one.unit / 2)[one.scored & other.scored].all(), case.id
