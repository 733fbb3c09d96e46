import pytest
from hypothesis import given
from hypothesis import strategies as st

from opgauge.records import Score
from opgauge.verdicts.chance import confirmation, typical
from opgauge.verdicts.rules import worsening
from opgauge.verdicts.scores import Facts


def score(largest, rms, within=True, outputs=1000, **rest):
    rest.setdefault("fault", None if within else "tolerance")
    return Score(within_tolerance=within, max_error=largest, rms_error=rms, outputs=outputs, **rest)


GOOD = score(0.9, 0.3)
DRIFTED = score(3.0, 1.0)
CRASHED = Score(within_tolerance=False, fault="crash", detail="killed by SIGSEGV")
RAISED = Score(within_tolerance=False, fault="exception", detail="ValueError")


@pytest.mark.parametrize(
    ("base", "head", "facts", "worse"),
    [
        (GOOD, DRIFTED, Facts(), True),
        (GOOD, score(0.9, 0.3, fallback="ran on the CPU"), Facts(), True),
        (score(9e3, 3e3, False), score(0.9, 0.3, fallback="ran on the CPU"), Facts(), False),
        (GOOD, score(3.0, 0.89), Facts(), False),
        (GOOD, score(1.7, 1.0), Facts(), False),
        (score(0, 0), score(1.5, 0.8), Facts(), False),  # perfect rounding is the floor
        (GOOD, score(3.0, 1.0, outputs=255), Facts(), False),
        (GOOD, DRIFTED, Facts(literal=True), False),
        (GOOD, score(1.0, 1.0, False, outputs=1), Facts(literal=True), True),
        (score(1.9, 0.5), score(3.5, 0.6, False), Facts(), True),
        (score(1.9, 0.5), score(3.5, 0.6, False), Facts(accumulates=True), False),
        (GOOD, score(0.9, 0.3, False, fault="nonfinite", wrong_kind=1), Facts(), True),
        (score(1, 0.3, False, wrong_kind=20), score(1, 0.3, False, wrong_kind=21), Facts(), False),
        (score(1, 0.3, False, wrong_kind=20), score(1, 0.3, False, wrong_kind=200), Facts(), True),
        (score(1, 0.3, False, wrong_kind=20), score(50, 5, False), Facts(), False),
        (GOOD, score(0.9, 0.3, False, fault="mutation"), Facts(), True),
        (GOOD, CRASHED, Facts(), True),
        (RAISED, CRASHED, Facts(), True),
        (CRASHED, CRASHED, Facts(), False),
        (RAISED, score(1e6, 1e5, False), Facts(), False),
    ],
)
def test_what_counts_as_worse(base, head, facts, worse):
    assert (worsening(base, head, facts) is not None) == worse


@given(st.floats(0, 1e30), st.floats(0, 1), st.booleans(), st.integers(0, 50), st.booleans(), st.booleans())
def test_no_score_is_worse_than_itself(largest, share, within, wrong_kind, literal, accumulates):
    same = score(largest, largest * share, within, wrong_kind=wrong_kind)
    assert worsening(same, same, Facts(literal, accumulates)) is None


def test_drift_needs_other_seeds():
    assert confirmation([(GOOD, DRIFTED)], Facts()) == "open"
    assert confirmation([(GOOD, DRIFTED)] * 3, Facts()) == "confirmed"
    assert confirmation([(GOOD, DRIFTED)] + [(GOOD, GOOD)] * 3, Facts()) == "refuted"
    assert confirmation([(GOOD, score(500, 90))] * 2, Facts()) == "confirmed"


def test_a_base_that_is_as_bad_on_another_seed_refutes_drift():
    seeds = [(GOOD, DRIFTED), (GOOD, DRIFTED), (DRIFTED, GOOD), (GOOD, DRIFTED)]
    assert confirmation(seeds, Facts()) == "refuted"


def test_a_fault_on_some_repeats_counts_but_a_bad_draw_of_errors_does_not():
    assert typical([GOOD, CRASHED, GOOD]) == CRASHED.model_copy(update={"intermittent": True})
    assert typical([GOOD, DRIFTED, GOOD]) == GOOD
