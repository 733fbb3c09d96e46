"""From recorded tests to cases: one for each assertion, and one for a test that fails in another way."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from opgauge.calls.results import DAMAGE
from opgauge.numerics.formats import eps_of, is_narrow
from opgauge.records import Accuracy, Fault, Score
from opgauge.scoring.faults import faulty
from opgauge.thresholds import THRESHOLDS
from opgauge.units import counted, listed
from opgauge.verdicts.rules import worsening
from opgauge.verdicts.scores import CaseInfo, Facts, Scores
from opgauge_runner.probe.testing.assertions import Assertion
from opgauge_runner.probe.testing.records import MOST_ASSERTIONS, RecordedTest, case_id
from opgauge_runner.scoring.distance_scores import foreign_case, score_of

ZEROS_PASS = "zeros would pass this assertion too"
_MOST_NAMED = 3
# How far expected values move where the code under test has a part in them.
_ROUNDING, _COARSE_ROUNDING = 1e-5, 1e-2


_PERFECT = Score(within_tolerance=True, max_error=0, rms_error=0)
_UNREACHED = Accuracy(verdict="unjudged", reason="the test ends before it gets here")


class Doubt(NamedTuple):
    """Of a row that its author never ran so: moved, or in an interpreter. Only a plainly wrong value fails it."""

    is_moved: bool
    usual: RecordedTest | None = None  # the row that it was moved from


class RecordedCase(NamedTuple):
    id: str
    test: RecordedTest  # the head's, unless that has none
    dtype: str
    scores: Scores
    leading: Assertion | None = None  # the base's, unless that has none
    is_stated: bool = True  # its tolerance was meant for it
    settled: Accuracy | None = None
    known: str | None = None

    @property
    def info(self) -> CaseInfo:
        precision, precise = (self.leading.precision, self.leading.precise_reference) if self.leading else (None, True)
        info = foreign_case(
            self.id, self.test.op, self.dtype, precision, stated=self.is_stated, precise_reference=precise
        )
        known = "the test is marked as expected to fail" if self.test.outcome == "xfailed" else self.known
        return info._replace(known=known, settled=self.settled)


def cases_of(
    base: RecordedTest | None,
    head: RecordedTest | None,
    asked_for: Collection[str] = (),
    doubt: Doubt | None = None,
    file: RecordedTest | None = None,
) -> Iterator[RecordedCase]:
    """A test that passes is a case of its own only where that is asked for. `file` is the head's import of its file."""
    test = head or base
    if test is None or any(side and side.outcome == "slow" for side in (base, head)):
        return
    if (
        head
        and base
        and head.outcome == "skipped" != base.outcome
        and head.source == base.source
        and not (doubt and doubt.is_moved)
    ):
        head = head._replace(fault="exception", detail=f"the head skips it: {head.detail}")
    if doubt and _is_no_case(base, head, doubt):
        return
    if any(side and (side.fault or side.damage) for side in (base, head)) or test.id in asked_for:
        yield RecordedCase(
            test.id,
            test,
            "",
            Scores(_whole(base), _whole(head)),
            settled=None if _whole(head) else _without_head(head, file),
        )
    before = base.assertions if base else {}
    partners = _partners(base, head) if base and head else {}
    for place, now in head.assertions.items() if head else ():
        case = _paired(case_id(test.id, place), test, before[partners[place]] if place in partners else None, now)
        if doubt:
            why = _why_unjudged(place, test, doubt, has_base=case.scores.base is not None)
            case = case._replace(scores=case.scores._replace(unjudged=why), is_stated=False)
        yield case
    for place in sorted(before.keys() - partners.values() - (head.assertions.keys() if head else set())):
        scores, settled = Scores(_score(before[place]), None), _without_head(head, file)
        yield RecordedCase(case_id(test.id, place), test, before[place].dtype, scores, settled=settled)


def is_same_run(one: RecordedTest, other: RecordedTest, *, tolerances: bool = False) -> bool:
    def made(test: RecordedTest) -> object:
        listed = test.assertions.values()
        return (
            test.outcome,
            test.fault,
            [(each.digest, each.actual_digest, tolerances and each.tolerance) for each in listed],
        )

    return made(one) == made(other)


def _is_no_case(base: RecordedTest | None, head: RecordedTest | None, doubt: Doubt) -> bool:
    """A row may be no valid call, and an interpreter may lack what it needs. A base that passes shows otherwise."""
    if base and base.outcome == "passed" and base.assertions and head and head.fault:
        return False
    if head is None:
        return not (base and base.outcome == "passed")
    is_plain = not doubt.is_moved and (head.is_assert or head.fault in ("crash", "timeout"))
    return head.outcome == "skipped" or bool(head.fault and not is_plain)


def _why_unjudged(place: int, test: RecordedTest, doubt: Doubt, *, has_base: bool) -> str:
    now, usual = test.assertions[place], doubt.usual.assertions.get(place) if doubt.usual else None
    size = usual.size if usual else THRESHOLDS.vanishing * max(each.size for each in test.assertions.values())
    is_small = max(now.size, now.distance.max_absolute_error) < THRESHOLDS.vanishing * size
    if doubt.is_moved and is_small and now.distance.max_error and not now.distance.wrong_kind:
        return "its expected values nearly vanish, so that any rounding looks large"
    if now.passed:
        return ""
    if doubt.is_moved and not now.is_finite:
        return "its expected values are not finite"
    score = _score(now)
    facts = Facts(narrow=is_narrow(now.precision or ""))
    is_far = now.distance.wrong_kind or (now.distance.share or THRESHOLDS.far_outside) >= THRESHOLDS.far_outside
    if has_base or (is_far and worsening(_score(usual) if usual else _PERFECT, score, facts, first_run=True)):
        return ""
    return f"it misses its tolerance by no more than other sizes or another device's rounding explain: {score.detail}"


def _without_head(head: RecordedTest | None, file: RecordedTest | None) -> Accuracy:
    if (head and (head.fault or head.outcome not in ("skipped", "passed"))) or (
        not head and file and file.outcome != "passed"
    ):
        return _UNREACHED
    return Accuracy(
        verdict="removed",
        reason=f"the head {'skips' if head and head.outcome == 'skipped' else 'no longer has'} this assertion",
    )


def _whole(test: RecordedTest | None) -> Score | None:
    if test and test.fault:
        score = faulty(cast(Fault, test.fault), test.detail)
        symptom = "is skipped" if test.outcome == "skipped" else "fails"
        return score.model_copy(update={"symptom": symptom}) if test.fault == "exception" else score
    if test and test.damage:
        kind, detail = test.damage
        return Score(within_tolerance=False, fault="mutation", damage=kind, symptom=DAMAGE[kind], detail=detail)
    return None if test is None or test.outcome == "skipped" else Score(within_tolerance=True)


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
    return RecordedCase(name, test, base.dtype, scores, base)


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
    if unguarded := [test.id for test in tests.values() if test.was_unguarded]:
        yield f"These tests fail with guard bands or tracing, and so ran without: {named(unguarded)}."
    if missing and tests:
        yield f"No test has the assertion {named(missing)}."


def named(names: Sequence[str]) -> str:
    return listed(names, _MOST_NAMED)
