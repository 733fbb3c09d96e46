"""The rules alone. Their error rates are tested through the sampling loop that applies them."""

import pytest

from opgauge.metrics import FIRST_CALL
from opgauge.verdicts import latency as rules

THRESHOLD = 0.03


def test_a_suspect_that_fresh_processes_do_not_confirm_is_not_slower():
    observations = [0.2] * 27 + [0.0] * 3
    assert rules.decide(observations, observations[27:], THRESHOLD, 1) == "unsure"
    assert rules.decide(observations[:22], [], THRESHOLD, 1) == "unsure"


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ([0.1] * 7, [0.3] * 7, "regressed"),
        ([0.1] * 7, [0.3] * 4, "same"),  # not seen often enough
        ([0.1] * 7, [30.0] + [0.1] * 6, "same"),  # one cold compiler cache
        ([0.001] * 7, [0.004] * 7, "same"),
        ([0.3] * 7, [0.1] * 7, "improved"),
        ([], [0.1], "measured"),
    ],
)
def test_first_call_time(base, head, verdict):
    assert rules.metric(base, head, FIRST_CALL).verdict == verdict
