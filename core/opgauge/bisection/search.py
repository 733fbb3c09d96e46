"""The comparisons made so far, and the halving of a line of commits by them.

A search keeps no other state: it starts over each time, and stops at the first comparison that it lacks.
So the service can rebuild one from its stored runs.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from opgauge.bisection.readings import Reading
from opgauge.records import CaseResult, Report

_TRIES_WHEN_UNSURE = 2


class Step(NamedTuple):
    base: str
    head: str
    cases: frozenset[str]


class Lacking(Exception):
    def __init__(self, base: str, head: str) -> None:
        self.pair = (base, head)


class Comparisons:
    def __init__(self, most_builds: int, built: Sequence[str] = ()) -> None:
        self.built = set(built)
        self.stopped = False  # no more is measured
        self.has_answers = False  # so builds may be spent on looking for a recovery
        self._most_builds = most_builds
        self._made: dict[tuple[str, str], list[tuple[frozenset[str], dict[str, CaseResult], Report]]] = {}
        self._working = set(built)
        self._broken: set[str] = set()

    def record(self, step: Step, report: Report) -> None:
        self.built |= {step.base, step.head}
        results = {result.id: result for result in report.cases}
        self._made.setdefault((step.base, step.head), []).append((step.cases, results, report))
        # A report that ends in an error may still have judged some cases, which count.
        if results:
            self._working |= {step.base, step.head}
        elif step.base in self._working and step.head not in self._working:
            self._broken.add(step.head)

    def results(self, base: str, head: str, case: str) -> list[CaseResult | None]:
        """One for each time that the case was asked for, the latest last."""
        return [results.get(case) for cases, results, _ in self._made.get((base, head), ()) if case in cases]

    def report(self, base: str, head: str, case: str) -> Report | None:
        return next((report for cases, _, report in reversed(self._made.get((base, head), ())) if case in cases), None)

    def reading(self, base: str, head: str, case: str, read: Callable[[CaseResult | None], Reading]) -> Reading | None:
        """None where the pair has yet to be measured, or measured again."""
        results = self.results(base, head, case)
        if not results:
            return "untestable" if self._broken & {base, head} else None
        reading = read(results[-1])
        return None if reading == "unsure" and len(results) < _TRIES_WHEN_UNSURE else reading

    def ask(self, base: str, head: str) -> None:
        """Returns only where the budget does not allow the comparison."""
        if not self.stopped and ({base, head} <= self.built or len(self.built | {base, head}) <= self._most_builds):
            raise Lacking(base, head)

    def recovery(
        self,
        base: str,
        line: Sequence[str],
        judge: Callable[[str], Reading | None],
        likely: Collection[str],
        spare: int,
    ) -> int | None:
        """The place of the last good commit on a line that begins and ends with bad ones, if one is found.

        The `likely` commits are tried, and then others from the widest gap, while fewer than `spare` are built.
        """
        known = {place: reading for place in range(1, len(line) - 1) if (reading := judge(line[place]))}
        if good := [place for place, reading in known.items() if reading == "good"]:
            return max(good)
        untried = [place for place in range(1, len(line) - 1) if place not in known and self.has_answers]
        for place in reversed(untried):
            if line[place] in likely or line[place] in self.built:
                self.ask(base, line[place])
        if untried and len(self.built) < spare:
            left, right = max(pairwise([0, *known, len(line) - 1]), key=lambda gap: (gap[1] - gap[0], gap))
            self.ask(base, line[(left + right) // 2])
        return None

    def narrow(self, base: str, line: Sequence[str], judge: Callable[[str], Reading | None]) -> tuple[int, int, bool]:
        """The places of the last good and the first bad commit, and whether the budget lasted."""
        known = {place: reading for place in range(1, len(line) - 1) if (reading := judge(line[place]))}
        bad = min((place for place, reading in known.items() if reading == "bad"), default=len(line) - 1)
        good = max((place for place, reading in known.items() if reading == "good" and place < bad), default=0)
        untried = [place for place in range(good + 1, bad) if place not in known]
        if untried:
            # Broken commits come in stretches, so the next try is in the widest gap between them.
            fences = [good, *sorted(place for place in known if good < place < bad), bad]
            left, right = max(pairwise(fences), key=lambda gap: gap[1] - gap[0])
            free = [place for place in untried if line[place] in self.built]
            self.ask(base, line[min(free or untried, key=lambda place: abs(2 * place - left - right))])
        return good, bad, not untried
