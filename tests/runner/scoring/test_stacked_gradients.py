from dataclasses import replace

import numpy as np
import pytest

from opgauge.cases.inputs import make_inputs
from opgauge.catalogue.ops import CATALOGUE
from opgauge.suite.generation import accuracy_cases, is_strided
from opgauge_runner.scoring.directions import is_projected
from opgauge_runner.scoring.expectation import expect


@pytest.mark.parametrize("name", [name for name, op in CATALOGUE.items() if op.stacks and op.has_gradient])
def test_a_stack_of_points_gives_the_gradient_that_one_at_a_time_does(name):
    op = CATALOGUE[name]
    cases = accuracy_cases(op, "float32", (), gradients=True, exhaustive=False)
    # For each set of keywords the last case, which has the smallest shape.
    small = [case for case in cases if case.gradient and not (is_strided(case) or is_projected(case))]
    chosen = {(*case.keywords,): case for case in small}
    assert chosen
    for case in chosen.values():
        inputs = make_inputs(case)
        looped = expect(replace(case, op=replace(op, stacks=False)), inputs)
        for one, other in zip(expect(case, inputs), looped, strict=True):
            assert np.mean(one.scored == other.scored) > 0.95, case.id
            assert (np.abs(one.values - other.values) <= one.unit / 2)[one.scored & other.scored].all(), case.id
