"""The search for the commits that caused a report's regressions.

Each case is traced by itself, so that two faults get two culprits. Cases that need the same comparison share it,
and a commit that is built already is tried before one that is not.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from opgauge.bisection.lines import Graph
from opgauge.bisection.readings import Reading, grows_later, read
from opgauge.bisection.search import Comparisons, Lacking, Step
from opgauge.records import CaseResult, Check, Finding, Report

_Doubt = Literal["untestable", "budget", "unconfirmed"]
_REASONS: dict[_Doubt | None, str] = {
    None: "",
    "untestable": "the commits between do not build or could not be judged",
    "budget": "the bisection was stopped, or its budget was spent",
    "unconfirmed": "no single commit regresses against its parent; the change may be gradual",
}


@dataclass(frozen=True)
class Blame:
    """Where the regression of some cases of one op came in."""

    finding: Finding
    good: str  # on the line that was searched, so a culprit on a merged branch lies between them
    bad: str
    culprit: str | None
    suspects: list[str]  # the culprit, or all that could be it
    reason: str  # why there is no culprit
    shown_by: tuple[str, str]  # the closest base and head that show it


class _Place(NamedTuple):
    good: str
    bad: str
    shown_by: tuple[str, str]
    doubt: _Doubt | None = None


class CulpritSearch:
    def __init__(
        self,
        graph: Graph,
        good: str,
        bad: str,
        report: Report,
        findings: Sequence[Finding],
        most_builds: int,
        undoing: Callable[[str], Collection[str]] = lambda commit: (),
    ) -> None:
        """`undoing` gives the later commits that take back some of a commit's changes."""
        self._undoing = undoing
        self._graph, self._good, self._bad, self._findings = graph, good, bad, findings
        self.comparisons = Comparisons(most_builds)
        self.comparisons.record(Step(good, bad, frozenset(result.id for result in report.cases)), report)

    def next_step(self) -> Step | None:
        """Every case gets its culprit before any build is spent on doubting one."""
        return self._first_lacking(has_answers=False) or self._first_lacking(has_answers=True)

    def _first_lacking(self, *, has_answers: bool) -> Step | None:
        self.comparisons.has_answers = has_answers
        wanted: dict[tuple[str, str], set[str]] = defaultdict(set)
        for finding in self._findings:
            for case in finding.cases:
                try:
                    list(self._trace(finding.kind, case))
                except Lacking as lacking:
                    wanted[lacking.pair].add(case)
        return next((Step(*pair, frozenset(cases)) for pair, cases in wanted.items()), None)

    def blames(self) -> list[Blame]:
        """Ends the search."""
        self.comparisons.stopped = True
        return [blame for finding in self._findings for blame in self._blames_of(finding)]

    def _blames_of(self, finding: Finding) -> Iterator[Blame]:
        groups: dict[_Place, list[str]] = defaultdict(list)
        for case in finding.cases:
            for place in self._trace(finding.kind, case):
                groups[place].append(case)
        certain = [place for place in groups if place.doubt is None]
        for place in [place for place in groups if place.doubt]:
            # A case that only just regresses crosses its limit at some harmless commit near the real cause.
            suspects = self._graph.between(place.good, place.bad)
            if cause := next((each for each in certain if each.shown_by[1] in suspects), None):
                groups[cause] += [case for case in groups.pop(place) if case not in groups[cause]]
        for place, cases in groups.items():
            report = self.comparisons.report(*place.shown_by, cases[0])
            same = (each for each in (report.findings if report else ()) if each.kind == finding.kind)
            told = next((each for each in same if each.cases[0] in cases), finding)
            ordered = sorted(cases, key=lambda case: case != told.cases[0])
            yield Blame(
                finding=told.model_copy(update={"cases": ordered}),
                good=place.good,
                bad=place.bad,
                culprit=None if place.doubt else place.shown_by[1],
                suspects=self._graph.between(place.good, place.bad) if place.doubt else [place.shown_by[1]],
                reason=_REASONS[place.doubt],
                shown_by=place.shown_by,
            )

    def _trace(self, kind: Check, case: str) -> Iterator[_Place]:
        """One place for each time that the case got worse."""
        good, bad = self._good, self._bad
        while original := self._latest(good, bad, case):
            place = self._locate_present(kind, original, good, bad)
            yield place
            if place.doubt or place.bad == bad or not grows_later(kind, self._latest(good, place.bad, case), original):
                return
            good = place.bad
            if self._measured(kind, None, case, good, bad) != "bad":
                return

    def _locate_present(self, kind: Check, original: CaseResult, good: str, bad: str) -> _Place:
        """Halving may find a fault that was mended since, and came back. The commit that brought it back is wanted."""
        line, judge = self._graph.line(good, bad), self._judge(kind, original, good)
        spare = 2 * math.ceil(math.log2(len(line))) + 1  # about twice what one halving builds
        place = self._locate(kind, original, good, line)
        while place.doubt in (None, "untestable"):
            line = line[line.index(place.bad) :]
            start = self.comparisons.recovery(good, line, judge, self._undoing(place.shown_by[1]), spare)
            if start is None or (later := self._locate(kind, original, good, line[start:])).doubt == "unconfirmed":
                break  # the second: a reading near the limit fell on its other side
            place = later
        return place

    def _judge(self, kind: Check, original: CaseResult, good: str) -> Callable[[str], Reading | None]:
        reading = partial(read, kind, original=original)
        return lambda commit: self.comparisons.reading(good, commit, original.id, reading)

    def _locate(self, kind: Check, original: CaseResult, good: str, line: Sequence[str]) -> _Place:
        """`line` leads from a commit that is as good as `good` to a bad one."""
        bad = line[-1]
        last_good, first_bad, lasted = self.comparisons.narrow(good, line, self._judge(kind, original, good))
        parent, suspect = line[last_good], line[first_bad]
        if first_bad - last_good > 1:
            return _Place(parent, suspect, (good, suspect), "untestable" if lasted else "budget")
        confirmation = self._measured(kind, original, original.id, parent, suspect)
        if confirmation is None:
            return _Place(parent, suspect, (good, suspect), "budget")
        if confirmation != "bad":
            return _Place(good, bad, (good, bad), "unconfirmed")
        # A branch is held to the commit it began at, since it lacks whatever the main line improved later.
        for start, tip in self._graph.branches_merged(parent, suspect):
            on_branch = self._measured(kind, original, original.id, start, tip)
            if on_branch is None:
                return _Place(parent, suspect, (parent, suspect), "budget")
            if on_branch == "bad":
                inner = self._locate_present(kind, original, start, tip)
                if inner.doubt is None and inner.shown_by[1] in self._graph.between(parent, suspect):
                    return _Place(parent, suspect, inner.shown_by)
                if inner.doubt in ("budget", "untestable"):
                    return _Place(parent, suspect, (parent, suspect), inner.doubt)
        return _Place(parent, suspect, (parent, suspect))

    def _measured(self, kind: Check, original: CaseResult | None, case: str, base: str, head: str) -> Reading | None:
        """None where the budget does not allow it."""
        reading = self.comparisons.reading(base, head, case, partial(read, kind, original=original))
        if reading is None:
            self.comparisons.ask(base, head)
        return reading

    def _latest(self, base: str, head: str, case: str) -> CaseResult | None:
        return next(reversed(self.comparisons.results(base, head, case)), None)
