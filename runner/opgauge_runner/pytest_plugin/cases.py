"""From recorded tests to cases: one for each assertion, and one for a test that fails in another way."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from opgauge.numerics.formats import eps_of
from opgauge.records import Fault, Score
from opgauge.scoring.faults import faulty
from opgauge.units import counted, listed
from opgauge.verdicts.scores import CaseInfo, Scores
from opgauge_runner.pytest_plugin.assertions import Assertion, Tolerance
from opgauge_runner.pytest_plugin.journal import MOST_ASSERTIONS, RecordedTest, case_id
from opgauge_runner.scoring.distance_scores import foreign_case, score_of

ZEROS_PASS = "zeros would pass this assertion too"
_MOST_NAMED = 3
# How far expected values move where the code under test has a part in them.
_ROUNDING, _COARSE_ROUNDING = 1e-5, 1e-2


class RecordedCase(NamedTuple):
    id: str
    test: RecordedTest  # the head's, unless that has none
    dtype: str
    scores: Scores
    leading: Assertion | None = None  # the base's, unless that has none
    base_tolerance: Tolerance | None = None  # where the head's differs

    @property
    def info(self) -> CaseInfo:
        precision, precise = (self.leading.precision, self.leading.precise_reference) if self.leading else (None, True)
        info = foreign_case(self.id, self.test.op, self.dtype, precision, stated=True, precise_reference=precise)
        return info._replace(known="the test is marked as expected to fail" if self.test.outcome == "xfailed" else None)


def cases_of(
    base: RecordedTest | None, head: RecordedTest | None, *, asked_for: Collection[str] = ()
) -> Iterator[RecordedCase]:
    """A test that passes is a case of its own only where that is asked for."""
    test = head or base
    assert test is not None
    if any(side and side.fault for side in (base, head)) or test.id in asked_for:
        yield RecordedCase(test.id, test, "", Scores(_whole(base), _whole(head)))
    before = base.assertions if base else {}
    partners = _partners(base, head) if base and head else {}
    for place, now in head.assertions.items() if head else ():
        earlier = before[partners[place]] if place in partners else None
        yield _paired(case_id(test.id, place), test, earlier, now)
    for place in sorted(before.keys() - partners.values() - (head.assertions.keys() if head else set())):
        yield RecordedCase(case_id(test.id, place), test, before[place].dtype, Scores(_score(before[place]), None))


def _whole(test: RecordedTest | None) -> Score | None:
    if test is None or test.outcome == "skipped":
        return None
    if test.fault:
        score = faulty(cast(Fault, test.fault), test.detail)
        return score.model_copy(update={"symptom": "fails"}) if test.fault == "exception" else score
    return Score(within_tolerance=True)


def _partners(base: RecordedTest, head: RecordedTest) -> dict[int, int]:
    """The base's assertion for each of the head's. In a file that was edited, their places may have moved."""
    if base.source == head.source:
        return {place: place for place in head.assertions if place in base.assertions}
    partners: dict[int, int] = {}
    free = dict(base.assertions)
    for rounding, anywhere in ((0, True), (_ROUNDING, True), (_COARSE_ROUNDING, False)):
        for place in (place for place in head.assertions if place not in partners):
            now = head.assertions[place]
            candidates = [place, *free] if anywhere else [place]
            found = next((each for each in candidates if each in free and _alike(free[each], now, rounding)), None)
            if found is not None:
                partners[place] = found
                del free[found]
    return partners


def _alike(one: Assertion, other: Assertion, rounding: float) -> bool:
    """Whether the two expect the same, which other inputs would not."""
    if not rounding or one.shape != other.shape:
        return one.digest == other.digest
    limit = rounding * max(map(abs, one.sketch), default=0)
    return all(abs(first - second) <= limit for first, second in zip(one.sketch, other.sketch, strict=False))


def _paired(name: str, test: RecordedTest, base: Assertion | None, head: Assertion) -> RecordedCase:
    remark = ZEROS_PASS if head.zeros_pass else ""
    if base is None:
        return RecordedCase(name, test, head.dtype, Scores(None, _score(head), remark=remark), head)
    scale = 1.0
    if base.precision and head.precision:  # a result that became narrower is measured in the base's ULP
        scale = eps_of(head.precision) / eps_of(base.precision)
    scores = Scores(_score(base), _score(head, scale), remark=remark)
    changed = base.tolerance if head.tolerance and base.tolerance != head.tolerance else None
    return RecordedCase(name, test, base.dtype, scores, base, changed)


def _score(assertion: Assertion, scale: float = 1) -> Score:
    rule = assertion.tolerance
    allowed = f"rtol {rule.rtol:g}, atol {rule.atol:g}" if rule else "what the test's own comparison allows"
    exact = assertion.precision is None
    score = score_of(assertion.distance, passed=assertion.passed, exact=exact, allowed=allowed, scale=scale)
    if assertion.passed or assertion.distance.wrong_kind or rule is None or (assertion.distance.share or 0) >= 0.5:
        return score
    return faulty("dtype", "the values agree, but the assertion fails on their dtype, shape, device or NaNs")


def recording_notes(tests: Mapping[str, RecordedTest], missing: Sequence[str]) -> Iterator[str]:
    blind = [
        case_id(test.id, place) for test in tests.values() for place, each in test.assertions.items() if each.zeros_pass
    ]
    if blind:
        yield f"Zeros would pass {counted(len(blind), 'assertion')} too: {named(blind)}."
    if long := [test.id for test in tests.values() if test.calls > MOST_ASSERTIONS]:
        yield f"Only the first {MOST_ASSERTIONS:,} assertions are recorded of these tests: {named(long)}."
    if missing and tests:
        yield f"No test has the assertion {named(missing)}."


def named(names: Sequence[str]) -> str:
    return listed(names, _MOST_NAMED)
