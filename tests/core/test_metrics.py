import math

import pytest

from opgauge.metrics import ERROR, FIRST_CALL, PEAK_MEMORY, SIGNAL_TO_NOISE, SPEEDUP, TIME, changed
from opgauge.records import Accuracy, CaseResult, Latency, Metric, Score, Timing


def result(**parts):
    return CaseResult(id="exp/float32/9", op="exp", dtype="float32", **parts)


@pytest.mark.parametrize(
    ("score", "error"),
    [
        ({"max_error": 90, "fault": "tolerance"}, 90),
        ({"max_error": 0, "wrong_kind": 4, "fault": "nonfinite"}, math.inf),
        ({"fault": "exception"}, math.inf),
    ],
)
def test_a_fault_with_no_size_is_an_infinite_error(score, error):
    accuracy = Accuracy(verdict="failed", head=Score(within_tolerance=False, **score))
    assert ERROR.read(result(accuracy=accuracy))[:3] == (None, error, "worse")


def test_a_lossy_op_is_measured_in_decibels_and_grows_by_one():
    def lossy(decibels):
        base, head = (Score(within_tolerance=True, max_error=1e7, sqnr=each) for each in (45.9, decibels))
        return changed(result(accuracy=Accuracy(verdict="regressed", base=base, head=head)), "accuracy", "worse")

    ((metric, accepted),) = lossy(40).items()
    assert (metric, metric.worded(accepted)) == (SIGNAL_TO_NOISE, ("a signal-to-noise ratio of 40.0 dB", "was 45.9 dB"))
    assert [metric.has_grown(lossy(each)[metric].size[0], accepted.size[1]) for each in (39.5, 38.5)] == [False, True]


def test_each_metric_that_got_worse_has_its_own_words():
    latency = Latency(
        verdict="slower",
        ratio=2,
        base=Timing(seconds=0.001),
        head=Timing(seconds=0.002),
        first_call=Metric(verdict="improved", base=1, head=0.1),
        peak_memory=Metric(verdict="regressed", base=4e6, head=6e6),
    )
    worse = changed(result(latency=latency), "latency", "worse")
    assert {metric: metric.worded(figures) for metric, figures in worse.items()} == {
        TIME: ("2.00× slower", "2 ms, was 1 ms"),
        PEAK_MEMORY: ("peak memory is 6 MB", "was 4 MB"),
    }
    assert list(changed(result(latency=latency), "latency", "better")) == [FIRST_CALL]


@pytest.mark.parametrize(
    ("metric", "value", "than", "worse"),
    [(FIRST_CALL, 0.04, 0.001, False), (FIRST_CALL, 0.2, 0.1, True), (SPEEDUP, 2, 3, True), (SPEEDUP, 3, 2, False)],
)
def test_a_value_is_worse_past_both_the_factor_and_the_amount(metric, value, than, worse):
    assert metric.is_worse(value, than) == worse
