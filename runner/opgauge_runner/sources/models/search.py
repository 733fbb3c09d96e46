"""A model on a few other batches and lengths, and what a fault that shows there depends on."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from opgauge.cases.op import Limits
from opgauge.layer_names import LayerCase, Lengths
from opgauge.records import Accuracy
from opgauge.search.lengths import AxisTrials
from opgauge.suite.model import ModelEntry
from opgauge.units import counted, format_seconds, listed
from opgauge.verdicts.judging import is_wrong, judge
from opgauge.verdicts.scores import CaseInfo
from opgauge_runner.job_setup import Job
from opgauge_runner.progress import OutOfTime, Repeating
from opgauge_runner.sources.models.scoring import LayerScorer

_MOST_SIZES, _MOST_REFUSALS, _MOST_NUMBERS = 8, 4, 2
_SHORT = 7  # odd, and less than a tile
# In elements of its weights and at its layers' edges, so that every machine tries the same sizes.
_LEAST_EFFORT, _SHARE_OF_WEIGHTS = 2**23, 1 / 8
_LARGEST_RATIO = 2.5  # to the listed input


class _CapReached(Exception):
    pass


class LengthSearch:
    def __init__(
        self,
        listed: LayerScorer,
        held: ModelEntry,
        scorer_at: Callable[[Lengths], LayerScorer | None],
        infos: Callable[[LayerScorer, Sequence[LayerCase]], list[CaseInfo]],
        job: Job,
        progress: Repeating,
    ) -> None:
        """`held` has the limits. `scorer_at` gives none where plain code refuses the size."""
        self._versions, self._scorer_at, self._infos, self._job, self._progress = (
            listed.versions,
            scorer_at,
            infos,
            job,
            progress,
        )
        versions = self._versions
        loaded, layers = versions.loaded[versions.plainest], versions.surveys[versions.plainest].layers
        self._shape, self._axes = loaded.shape, {name: each for name, each in loaded.axes.items() if not each.obstacle}
        self._listed = {name: self._shape[each.position] for name, each in self._axes.items()}
        self._limits = {name: held.sizes[name].limits if name in held.sizes else Limits() for name in self._axes}
        self._weights = sum(each.size for each in loaded.weights.values())
        self._edges = sum(math.prod(edge.shape) for each in layers.values() for edge in each.slots.values())
        self._taken: list[Lengths] = []
        self._refused: list[Lengths] = []  # by the head alone
        self.judged = 0
        self.gaps = [
            f"the search left its {name} as listed: {each.obstacle}"
            for name, each in loaded.axes.items()
            if each.obstacle
        ]

    def run(self, seconds: float, verdicts: Mapping[str, Accuracy]) -> Iterator[list[CaseInfo]]:
        """The engine adds to `verdicts` those of what this yields."""
        self._ends = time.monotonic() + seconds
        try:
            for lengths in self._sizes():
                if suspects := self._suspects(lengths):
                    yield suspects
                if wrong := [each for each in suspects if is_wrong(verdicts[each.id]) and not verdicts[each.id].known]:
                    self._ends = max(self._ends, time.monotonic() + seconds / 2)
                    yield [wrong[0]._replace(depends_on=f"wrong on an input of {self._shown(lengths)}")]
                    with suppress(_CapReached):  # the finding stands without
                        yield self._explained([case for each in wrong if (case := LayerCase.of(each.id))])
                    return
        except (_CapReached, OutOfTime) as end:
            why = "as the time was up" if isinstance(end, OutOfTime) else f"by the cap of {format_seconds(seconds)}"
            self.gaps.append(f"its search was cut short after {counted(len(self._taken), 'size')}, {why}")
            if isinstance(end, OutOfTime):
                raise
            return
        if self._refused:
            self.gaps.append(f"it refuses inputs of {listed(map(self._shown, self._refused))} by an error")
        if not self._taken:
            self.gaps.append("the search found no other size that it takes")
        elif self._versions.gradients and (count := len(self._versions.unwatched())):
            self.gaps.append(f"the search left out the gradients of {counted(count, 'large weight')}")

    def _sizes(self) -> Iterator[Lengths]:
        """One axis at a time, the most promising first. The batch moves at the shortest length that was taken."""
        effort, refusals = max((self._weights + self._edges) / 2, _LEAST_EFFORT), Counter[str]()
        tried: set[Lengths] = {()}
        for name, length in self._moves():
            moved = {axis for each in self._taken for axis, _ in each}
            if len(self._taken) == _MOST_SIZES or (name == "width" and "length" in moved):
                continue
            shorter = [each for each in self._taken if self._ratio(each) < 1 and (length == 1 or each[0][1] > 1)]
            start = min(shorter, key=self._ratio, default=()) if name == "batch" else ()
            lengths = self._moved(start, name, self._within_limits(name, length))
            if lengths is None or lengths in tried or (name not in moved and refusals[name] == _MOST_REFUSALS):
                continue
            cost = self._weights * _SHARE_OF_WEIGHTS + self._edges * self._ratio(lengths)
            if cost <= effort or (name not in moved and self._ratio(lengths) <= (1 if self._taken else _LARGEST_RATIO)):
                tried.add(lengths)
                yield lengths
                effort -= cost * (lengths in self._taken)
                refusals[name] += lengths not in self._taken

    def _moves(self) -> Iterator[tuple[str, int]]:
        def along(lengths: Callable[[int], Sequence[int]]) -> Iterator[tuple[str, int]]:
            return ((name, each) for name, now in self._listed.items() if name != "batch" for each in lengths(now))

        def batches(*lengths: int) -> list[tuple[str, int]]:
            return [("batch", each) for each in lengths if "batch" in self._listed]

        # Whole numbers in the code that ran, such as a tile's size.
        own = sorted(int(each) for each in self._versions.probes.numbers if type(each) is int and 32 < each <= 4096)
        yield from along(lambda now: [_SHORT])
        yield from batches(3 if self._listed.get("batch") == 2 else 2)
        yield from along(lambda now: [1, 33])
        yield from batches(1)
        yield from along(lambda now: [*(each + 1 for each in own[-_MOST_NUMBERS:]), now + 1])
        yield from batches(17)
        yield from along(lambda now: [now // 2, 257, 2 * now])
        yield from batches(_SHORT, self._listed.get("batch", 0) + 1, 129)

    def _within_limits(self, name: str, length: int) -> int:
        limits = self._limits[name]
        step = limits.multiple_of
        return min(-(-max(length, limits.min) // step), limits.max // step) * step

    def _moved(self, lengths: Lengths, name: str, length: int) -> Lengths | None:
        """None where that is not allowed, or far dearer than the listed size."""
        axis, now = self._axes[name], self._listed[name]
        found = tuple(
            sorted(each for each in (dict(lengths) | {name: length}).items() if each[1] != self._listed[each[0]])
        )
        is_allowed = length == now or (
            axis.least <= length and self._limits[name].admit(length) and (length < now or axis.can_grow)
        )
        is_cheap = self._ratio(found) <= max(_LARGEST_RATIO, _LEAST_EFFORT / max(self._edges, 1))
        return found if is_allowed and is_cheap else None

    def _ratio(self, lengths: Lengths) -> float:
        return math.prod(length / self._listed[name] for name, length in lengths)

    def _shown(self, lengths: Lengths) -> str:
        moved = {self._axes[name].position: length for name, length in lengths}
        return "x".join(str(moved.get(at, each)) for at, each in enumerate(self._shape))

    def _suspects(self, lengths: Lengths, only: Sequence[LayerCase] = ()) -> list[CaseInfo]:
        """Another order of terms can cost severalfold at a size for which nobody chose it, so drift is not one."""
        if time.monotonic() > self._ends:
            raise _CapReached
        self._progress(f"Searching {self._versions.name}", 0, 0)
        if (scorer := self._scorer_at(lengths)) is None:
            return []
        cases = [each._replace(lengths=lengths) for each in only] or [
            each for each in scorer.cases() if self._job.wants(each.id)
        ]
        is_compared, suspects = self._versions.probes.setup.base is not None, []
        found = [
            judge(info, [run], compared=is_compared)
            for info, run in zip(self._infos(scorer, cases), scorer.runs(cases, self._job.seed), strict=True)
        ]
        for case, each in zip(cases, found, strict=True):
            if (is_wrong(each) or each.excused_by == "unconfirmed") and each.head and each.head.fault:
                suspects.append(case)
        judged = sum(each.verdict not in ("unjudged", "unsupported", "removed") for each in found)
        self.judged += 0 if only else judged
        if judged or suspects:
            self._taken.append(lengths)
        elif "head" in scorer.versions.failures:
            self._refused.append(lengths)
        return self._infos(scorer, suspects)

    def _explained(self, wrong: Sequence[LayerCase]) -> list[CaseInfo]:
        """The wrong cases at the smallest size at which the first of them is wrong."""
        known: dict[Lengths | None, str] = {(): "right", None: "invalid", wrong[0].lengths: "wrong"}

        def status(start: Lengths, name: str, length: int) -> str:
            if (lengths := self._moved(start, name, length)) not in known:
                assert lengths is not None
                is_suspect = self._suspects(lengths, wrong[:1])
                known[lengths] = "wrong" if is_suspect else "right" if lengths in self._taken else "invalid"
            return known[lengths]

        def along(start: Lengths, name: str) -> AxisTrials:
            listed = self._listed[name]
            now = dict(start).get(name, listed)
            step = self._limits[name].multiple_of
            return AxisTrials(partial(status, start, name), now, listed, listed, step)

        smallest, moved = wrong[0].lengths, {"batch", *(name for each in self._taken for name, _ in each)}
        names = [name for name in reversed(self._axes) if name in moved]
        for name in names:
            smallest = self._moved(smallest, name, along(smallest, name).shortest()) or smallest
        found = {name: each for name in reversed(names) if (each := along(smallest, name).condition())}
        conditions = " and ".join(f"{name} {condition}" for name, (condition, _) in found.items())
        where = f"wrong where {conditions}" if conditions else "wrong at every other size that was tried"
        limit = next((f"sizes: {{{name}: {{{limit}}}}}" for name, (_, limit) in found.items() if limit), "")
        depends_on, self._ends = f"{where}; smallest: {self._shown(smallest)}", math.inf
        suspects = self._suspects(smallest, wrong)
        return [
            each._replace(complexity=(-1, *each.complexity), depends_on=depends_on, limit=limit) for each in suspects
        ]
