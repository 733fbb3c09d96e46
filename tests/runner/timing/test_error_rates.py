"""The real sampling loop and rules, on probes that read a made-up clock."""

import itertools
import math
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from opgauge.suite.reading import parse_suite
from opgauge.verdicts import latency as rules
from opgauge_runner.probe import messages
from opgauge_runner.progress import silent
from opgauge_runner.timing.latency import LatencyCheck
from opgauge_runner.timing.workload import Contender, Workload

SUITE = parse_suite("framework: numpy").suite


class SimulatedProbe:
    alive, _seconds = True, 0

    def __init__(self, clock):
        self._clock = clock

    def send(self, request):
        self._asked = request
        if isinstance(request, messages.Prepare):
            self._seconds = self._clock()

    def send_encoded(self, data):
        self._asked = None

    def receive(self, timeout, compiling=0):
        answers = {
            messages.Prepare: messages.Calibration(self._seconds, 1, self._seconds, 0, None),
            messages.Conclude: messages.Conclusion([], {}, 5, 0),
        }
        return answers.get(type(self._asked), self._seconds)

    def close(self):
        self.alive = False


class SimulatedSide:
    """`clock` gives what a call takes in one process."""

    suite, prepared = SUITE, SimpleNamespace(environment=None)
    origins = SimpleNamespace(check=None)
    description = SimpleNamespace(device_id="cpu")

    def __init__(self, clock):
        self._clock = clock

    def fork(self, **options):
        return SimulatedProbe(self._clock)

    def start_request(self, **options):
        return None

    def note_started(self, started, loaded):
        pass


def simulated_run(rng, ratio, noise, *, cases=20, outliers=0.0, **workload):
    """The latency of each case of one comparison, in which the head's processes differ by `noise`."""

    def head():
        unlucky = rng.choice([-0.2, 0.2]) if rng.random() < outliers else 0
        return ratio * math.exp(rng.gauss(0, noise) + unlucky)

    check = LatencyCheck(SimulatedSide(head), SimulatedSide(lambda: 1.0), silent)
    check.run([Workload(str(number), list, **workload) for number in range(cases)])
    return [each.latency for each in check.results.values()]


def verdicts(ratio, noise, runs=10, **options):
    rng = random.Random(1)
    return Counter(each.verdict for _ in range(runs) for each in simulated_run(rng, ratio, noise, **options))


@pytest.fixture(autouse=True)
def nothing_but_sampling(monkeypatch):
    monkeypatch.setattr("opgauge_runner.timing.latency.device_peak", lambda side, dtypes: {})
    monkeypatch.setattr("opgauge_runner.timing.latency.profile_finding", lambda sides, slowdowns: None)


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
    runs = 40
    assert verdicts(1.03, 0.02, runs=runs)["slower"] <= rules.RUN_ERROR_RATE * runs


@pytest.mark.parametrize(("ratio", "noise"), [(1.0, 0.02), (1.05, 0.01), (1.1, 0.04)])
def test_intervals_cover_as_stated_although_sampling_stops_early(ratio, noise):
    rng = random.Random(2)
    intervals = [each for _ in range(15) for each in simulated_run(rng, ratio, noise)]
    assert sum(each.low <= ratio <= each.high for each in intervals) >= rules.STATED_COVERAGE * len(intervals)


def test_time_goes_to_the_doubtful_cases():
    rng = random.Random(3)
    assert simulated_run(rng, 1.0, 0.002)[0].processes == rules.FEWEST_PAIRS
    assert simulated_run(rng, 1.035, 0.01)[0].processes > 20


def test_a_speedup_is_the_baseline_s_time_over_the_head_s():
    latencies = simulated_run(
        random.Random(4), 1.0, 0.01, cases=200, baseline=Contender(SimulatedSide(lambda: 2.5), list)
    )
    assert all(each.speedup.ratio == pytest.approx(2.5, rel=0.03) for each in latencies)
    assert sum(each.speedup.low <= 2.5 <= each.speedup.high for each in latencies) >= 190


def test_an_advantage_of_going_last_is_never_taken_for_a_slowdown():
    """Under memory pressure the side that was set up last can be far faster, for as long as its process lives."""
    turns = itertools.cycle([1.4, 1.0])
    sides = [SimulatedSide(lambda: next(turns)) for _ in range(2)]
    for _ in range(40):
        check = LatencyCheck(*sides, silent)
        check.run([Workload("identical", list)])
        assert check.results["identical"].latency.verdict in ("same", "unsure")
