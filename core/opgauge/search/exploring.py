"""The search of one kernel: a seeded sequence of cases, steered by the paths that they take."""

import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from opgauge.calls.results import Trace
from opgauge.cases.axes import Axis
from opgauge.cases.case import Case, make_case
from opgauge.cases.op import kind_of
from opgauge.search.ids import as_searched
from opgauge.search.moves import Moves
from opgauge.search.observing import Observation, Observe, path_of
from opgauge.search.sizing import STARTING_SIZE, Sizing
from opgauge.suite.op_plan import OpPlan

_CASES, _CASES_WHEN_UNCHANGED, _FOR_EACH_CHANGED_LINE, _MOST_CASES = 100, 50, 5, 400
_TRIES_FOR_EACH_CASE = 4
_MOST_STARTS = 4
_BISECTIONS_OF_AN_AXIS = 3


def effort_for(changed_lines: int | None) -> int:
    """How many cases a kernel gets. With no base, all of it is new."""
    if changed_lines is None:
        return _CASES
    return min(_CASES + _FOR_EACH_CHANGED_LINE * changed_lines, _MOST_CASES) if changed_lines else _CASES_WHEN_UNCHANGED


def start_of(plan: OpPlan) -> Case:
    """The first listed call that is not tiny, on normal values."""
    first = max(
        plan.op.family.settings[: 8 if plan.op.listed else 1],
        key=lambda each: min(sum(map(math.prod, each.shapes)), STARTING_SIZE),
    )
    return make_case(plan.op, plan.dtypes[0], first._replace(draws=1), "normal")


@dataclass
class Search:
    plans: Sequence[OpPlan]
    observe: Observe
    effort: int
    seed: int = 0
    gradients: bool = True  # the kernel has them
    avoided: Collection[str] = ()  # input classes that it is known to fail
    wants: Callable[[str], bool] = lambda case_id: True
    changed_lines_in: Callable[[Trace], int] = lambda trace: 0
    steers: bool = True

    def __post_init__(self) -> None:
        self.seen: dict[str, Observation] = {}
        self.sizings: dict[OpPlan, Sizing] = {}
        self._found: deque[tuple[Case, OpPlan]] = deque()
        self._numbers: list[float] = []
        self._paths: set[object] = set()
        self._pool: dict[OpPlan, list[Case]] = defaultdict(list)  # cases that took a new path, to move on from
        self._by_length: dict[tuple[object, ...], dict[int, frozenset[object]]] = defaultdict(dict)
        self._bisections: Counter[Axis] = Counter()

    @property
    def judged(self) -> int:
        return sum(each.was_taken for each in self.seen.values())

    def try_case(self, plan: OpPlan, case: Case) -> Observation:
        """Each only once."""
        case = as_searched(case)
        if case.id not in self.seen:
            self.seen[case.id] = found = self.observe(case) if plan.admits(case) else Observation("invalid")
            if found.status in ("wrong", "shared") and self.wants(case.id):
                self._found.append((case, plan))
            if found.trace and found.was_taken:
                self._numbers += [each for each in found.trace.numbers if each not in self._numbers]
                self._note_path(plan, case, found.trace)
        return self.seen[case.id]

    def _note_path(self, plan: OpPlan, case: Case, trace: Trace) -> None:
        path = path_of(trace, counts=True)
        if self.steers and not path <= self._paths and case.size <= 8 * STARTING_SIZE and case.values == "normal":
            self._pool[plan] += [case] * (4 if self.changed_lines_in(trace) else 1)
        self._paths |= path

    def run(self) -> Iterator[tuple[Case, OpPlan, Observation]]:
        """Yields each case that looks wrong, as soon as it has been tried."""
        kinds: dict[object, OpPlan] = {}
        for plan in self.plans:
            if plan.dtypes and plan.op.space:
                kinds.setdefault(kind_of(plan.op), plan)
        starts = list(kinds.values())[:_MOST_STARTS]
        for done, plan in enumerate(starts, 1):
            for _ in self._explore(plan, self.effort * done // len(starts)):
                while self._found:
                    case, own = self._found.popleft()
                    yield case, own, self.seen[case.id]

    def sizing_of(self, plan: OpPlan) -> Sizing:
        if plan not in self.sizings:
            self.sizings[plan] = Sizing(start_of(plan), partial(self.try_case, plan))
        return self.sizings[plan]

    def _explore(self, plan: OpPlan, until: int) -> Iterator[None]:
        """Pauses after each move."""
        sizing, rng = self.sizing_of(plan), random.Random(f"{self.seed} {plan.op.name} {plan.op.label}")
        moves = Moves(plan, sizing, gradients=self.gradients and plan.gradients, avoided=self.avoided)
        moves.numbers = self._numbers
        self.try_case(plan, moves.directed(sizing.small))
        kinds, tries = deque(moves.kinds()), 0
        while self.judged < until and tries < _TRIES_FOR_EACH_CASE * self.effort:
            yield
            tries += 1
            # Faults that need two things at once get every fourth turn from the start.
            if not kinds or tries % 4 == 0:
                case = moves.at_random(rng, rng.choice([sizing.small, *self._pool[plan]]))
            elif found := list(islice(kinds[0], 1)):
                case = found[0]
                kinds.rotate(-1)
            else:
                kinds.popleft()
                continue
            if case and self.wants(as_searched(case).id) and self.try_case(plan, case).was_taken and self.steers:
                self._look_for_threshold(plan, moves, case)
        yield

    def _look_for_threshold(self, plan: OpPlan, moves: Moves, case: Case) -> None:
        """Between two lengths of one axis whose paths differ, lies a length at which the code changes its way."""
        sizing = self.sizings[plan]
        for axis in (each for each in sizing.axes if each.places and not each.is_split):
            with suppress(IndexError):  # it has another rank
                length = axis.value(case)
                if (plain := sizing.alone(axis, length)) and moves.directed(plain).id == case.id:
                    self._bisect(plan, moves, axis, length)

    def _bisect(self, plan: OpPlan, moves: Moves, axis: Axis, length: int) -> None:
        sizing, paths = self.sizings[plan], self._by_length[plan, axis]
        step = sizing.step(axis) or 1

        def path_at(value: int) -> frozenset[object]:
            if value not in paths:
                case = sizing.alone(axis, value)
                paths[value] = path_of(self.try_case(plan, moves.directed(case)).trace) if case else frozenset()
            return paths[value]

        low = max((each for each in paths if each < length and paths[each]), default=0)
        if not path_at(length) or not low or length - low <= step or paths[low] == paths[length]:
            return
        self._bisections[axis] += 1
        while length - low > step and self._bisections[axis] <= _BISECTIONS_OF_AN_AXIS:
            middle = low + (length - low) // (2 * step) * step
            low, length = (middle, length) if path_at(middle) == paths[low] else (low, middle)
