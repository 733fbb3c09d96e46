"""The search for the earlier calls that a fault needs."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from opgauge.cases.trial import Trial
from opgauge.suite.hosts import HOST_SIZE
from opgauge.suite.huge import is_huge
from opgauge_runner.job_setup import Setup
from opgauge_runner.repro.shrinking import single_draws

_MOST_SEARCHED, _MOST_KEPT, _MOST_TRIES = 400, 16, 60


def shortest_sequence(
    setup: Setup, trial: Trial, own_draws: Sequence[Trial], seed: int, fails_after: Callable[[Sequence[Trial]], bool]
) -> list[Trial]:
    """Few of the calls before this one, after which it fails in a fresh process. Empty where there are no such."""
    before = takewhile(lambda case: case.id != trial.case.id, setup.plan.cases.values())
    cases = [
        case
        for case in before
        if not (case.unsupported or case.must_raise or case.timed or is_huge(case) or case.size > HOST_SIZE * 16)
    ]
    flushes = setup.held.flushes_subnormals
    calls = [next(single_draws(Trial.of(case, seed, flushes=flushes))) for case in cases[-_MOST_SEARCHED:]]
    calls += own_draws
    if not calls or not fails_after(calls):
        return []
    size, tries = len(calls) // 2, 0
    while size and tries < _MOST_TRIES:
        for start in reversed(range(0, len(calls), size)):
            fewer, tries = calls[:start] + calls[start + size :], tries + 1
            if fewer and fails_after(fewer):
                calls = fewer
        size //= 2
    return calls if len(calls) <= _MOST_KEPT else []
