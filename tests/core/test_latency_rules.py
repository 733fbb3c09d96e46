"""On simulated samples, never a clock."""

import math
import random
from collections import Counter

import pytest

from opgauge.verdicts import latency as rules

THRESHOLD = 0.03


def sample_until_decided(rng, ratio, noise, cases=20, outliers=0.0):
    observations, suspect_from = [], None
    while not rules.is_hopeless(observations, THRESHOLD):
        unlucky = rng.choice([-0.2, 0.2]) if rng.random() < outliers else 0
        observations.append(math.log(ratio) + rng.gauss(0, noise) + unlucky)
        if suspect_from is None and rules.is_suspect(observations, THRESHOLD):
            suspect_from = len(observations)
        verdict = rules.decide(observations, observations[suspect_from:] if suspect_from else [], THRESHOLD, cases)
        if verdict != "unsure":
            break
    return verdict, observations


def verdicts(ratio, noise, count=200, **options):
    rng = random.Random(1)
    return Counter(sample_until_decided(rng, ratio, noise, **options)[0] for _ in range(count))


@pytest.mark.parametrize("noise", [0.003, 0.02, 0.1])
def test_identical_code_is_never_slower(noise):
    assert verdicts(1.0, noise, outliers=0.05)["slower"] == 0


@pytest.mark.parametrize(("ratio", "verdict"), [(1.1, "slower"), (1.05, "slower"), (0.9, "faster"), (1.01, "same")])
def test_a_clear_change_is_called_in_spite_of_unlucky_processes(ratio, verdict):
    assert verdicts(ratio, 0.008, outliers=0.05)[verdict] >= 196


def test_a_slowdown_lost_in_noise_is_unsure_and_not_same():
    counts = verdicts(1.1, 0.3)
    assert counts["unsure"] > 100
    assert counts["same"] <= 2  # noise of three times the slowdown fools a 99% interval once in a hundred


def test_the_run_s_error_rate_holds_with_every_case_at_the_threshold():
    runs = 50
    assert verdicts(1 + THRESHOLD, 0.02, count=20 * runs)["slower"] <= rules.RUN_ERROR_RATE * runs


@pytest.mark.parametrize(("ratio", "noise"), [(1.0, 0.02), (1.05, 0.01), (1.1, 0.04)])
def test_intervals_cover_as_stated_although_sampling_stops_early(ratio, noise):
    rng = random.Random(2)
    intervals = [rules.interval(sample_until_decided(rng, ratio, noise)[1]) for _ in range(300)]
    assert sum(each.low <= ratio <= each.high for each in intervals) >= rules.STATED_COVERAGE * len(intervals)


def test_time_goes_to_the_doubtful_cases():
    rng = random.Random(3)
    assert len(sample_until_decided(rng, 1.0, 0.002)[1]) == rules.FEWEST_PAIRS
    assert len(sample_until_decided(rng, 1.035, 0.01)[1]) > 20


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
    assert rules.metric(base, head, rules.FIRST_CALL_FACTOR, rules.FIRST_CALL_SECONDS).verdict == verdict
