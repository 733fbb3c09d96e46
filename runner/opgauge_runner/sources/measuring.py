"""Running generated cases on both sides, and scoring what comes back."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from opgauge.calls.results import Results, Trace
from opgauge.cases.axes import has_split_axes
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.memory import DoesNotFit
from opgauge.cases.tolerances import Sqnr, Tolerance, Ulp, is_stated
from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import is_narrow
from opgauge.records import Score
from opgauge.scoring.faults import faulty
from opgauge.scoring.first_run import needs_bar
from opgauge.scoring.score import CALL, scores_of
from opgauge.search.observing import Observation
from opgauge.verdicts.chance import badness
from opgauge.verdicts.judging import is_wrong, judge, meets_bar
from opgauge.verdicts.rules import is_far_worse
from opgauge.verdicts.scores import CaseInfo, Run, Scores, whole
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe_client.both_sides import BothSides
from opgauge_runner.probe_client.executor import digest_of_results
from opgauge_runner.scoring.scorer import Scorer

_FIRST_DRAWS = 4
_MOST_FOR_EVIDENCE = 2**23  # elements
_UNSCORED = Score(within_tolerance=True)  # of results that are the base's to the bit
_ROUGHLY_RIGHT, _ROUGHLY_RIGHT_NARROW = 64, 4  # in ULP


class Measurer:
    def __init__(self, setup: Setup, *, keeps_all: bool) -> None:
        self._setup, self._keeps_all = setup, keeps_all
        self.sides = BothSides(setup.base, setup.head, setup.kernels.close)
        self.traces: dict[str, Trace] = {}  # of the cases on ordinary values

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(keeps_all=self._keeps_all)

    @property
    def notes(self) -> list[str]:
        return self.scorer.notes if "scorer" in vars(self) else []

    def close(self) -> None:
        self.sides.restart()
        if "scorer" in vars(self):
            self.scorer.close()

    def trial(self, case: Case, seed: int) -> Trial:
        return Trial.of(case, seed, flushes=self._setup.held.flushes_subnormals)

    def measure(self, cases: Sequence[tuple[Case, Tolerance]], seed: int, *, by_bits: bool = False) -> Iterator[Run]:
        """`by_bits`, results that the base has too are not scored."""
        made: list[Trial | OpgaugeError] = []
        for case, _ in cases:
            try:
                made.append(self.trial(case, seed))
            except OpgaugeError as error:  # a user's generator failed, or it would not fit in memory
                made.append(error)
        results = self.sides.stream([_first_draws(each) for each in made if isinstance(each, Trial)])
        runs: list[tuple[Run, Trial | None, Tolerance]] = []
        for trial, (_, tolerance) in zip(made, cases, strict=True):
            if isinstance(trial, OpgaugeError):
                refusal = Scores(None, None, unjudged=str(trial), does_not_fit=isinstance(trial, DoesNotFit))
                runs.append((whole(refusal), None, tolerance))
            else:
                first = _first_draws(trial)
                run = self.run_of(first, next(results), tolerance, by_bits=by_bits)
                runs.append((run, trial if first is not trial and _leaves_doubt(trial.case, run) else None, tolerance))
            if not any(doubted for _, doubted, _ in runs):
                yield runs.pop()[0]
        # A call with few outputs is pooled only where its first draws leave doubt.
        results = self.sides.stream([trial for _, trial, _ in runs if trial])
        yield from (self.run_of(trial, next(results), tolerance) if trial else run for run, trial, tolerance in runs)

    def run_of(self, trial: Trial, sides: Sequence[Results], tolerance: Tolerance, *, by_bits: bool = False) -> Run:
        """`sides` are the base's results, if there is a base, and then the head's."""
        case, head, setup = trial.case, sides[-1], self._setup
        self._note(case, head)
        if head.failure and head.failure.kind == "skipped":
            return whole(Scores(None, None, unjudged=head.failure.detail))
        digests = tuple(map(digest_of_results, sides))
        base = sides[0] if setup.base and case.op.name not in setup.base.import_errors else None
        base = None if base and base.failure and base.failure.kind == "skipped" else base
        if (case.timed or by_bits) and base and digests[0] == digests[1] and _is_sound(head):
            outputs = 0 if case.timed else sum(each.data.size for each in head.arrays.values())
            same = _UNSCORED.model_copy(update={"outputs": outputs})
            return whole(Scores(same, same, digests=digests, bits_changed=0))
        scored = {
            digest: each
            for digest, each in ((digests[0], base), (digests[-1], head))
            if each and not each.is_unsupported
        }
        try:
            scores = self.scorer.scores(trial, scored, tolerance) if scored else {}
            before, now = scores.get(digests[0]) if base else None, scores.get(digests[-1])
            now = now or self._refusal(trial, head)
            run = _paired(before, now, _is_refusal(case, now))
            shared = {
                "unsupported": head.failure.detail if head.failure and head.is_unsupported else "",
                "remark": "; ".join(head.unscored.values()),
                "digests": digests,
                "evidence": partial(self._evidence, trial, base, head) if case.size <= _MOST_FOR_EVIDENCE else None,
                "bits_changed": _bits_changed(base, head) if base else None,
            }
            run = {name: each._replace(**shared) for name, each in run.items()}  # type: ignore[arg-type]
            return self._with_bars(trial, run, digests[-1], head, tolerance)
        except OpgaugeError as error:  # the oracle's
            return whole(Scores(None, None, unjudged=str(error), digests=digests))
        finally:
            self.scorer.forget_large()

    def _note(self, case: Case, head: Results) -> None:
        if head.trace and self._setup.changed:
            self._setup.changed.note(head.trace)
        if head.trace and case.values in ("normal", GIVEN) and case.origin != "searched":
            self.traces[case.id] = head.trace

    def _refusal(self, trial: Trial, head: Results) -> dict[str, Score] | None:
        """What the suite lists and plain code can do, the kernel must do, unless the base was let off already."""
        case, earlier = trial.case, self._setup.base_plan
        if not (
            head.failure and head.failure.kind == "refused" and case.origin == "listed" and case.op.oracle.plain_name
        ):
            return None
        if earlier and case.id in earlier.cases and earlier.cases[case.id].origin == "listed":
            return None
        plain = case.op.oracle.plain(trial)
        if plain is None or plain.failure:
            return None
        score = faulty(
            "exception", f"{head.failure.detail}; the suite lists this call, and {case.op.oracle.plain_name} takes it"
        )
        return {CALL: score.model_copy(update={"symptom": "refuses a listed call"})}

    def _with_bars(self, trial: Trial, run: Run, digest: str, head: Results, tolerance: Tolerance) -> Run:
        """A head is held to its bar where no base can stand in for that, and a stated tolerance does not."""
        case = trial.case
        is_own = is_stated(tolerance, case)
        if (
            not case.op.oracle.plain_name
            or isinstance(tolerance, Sqnr)
            or (is_own and case.origin != "searched")
            or head.is_unsupported
        ):
            return run
        wanted = [
            name
            for name, (base, own, *_) in run.items()
            if own and (own.fault or (base is None and not is_own and needs_bar(case, own))) and own.fault != "mutation"
        ]
        if not wanted or (case.is_unlisted and head.failure and head.failure.kind == "exception"):
            return run
        bars = self.scorer.bars(trial, digest, head)
        return {name: each._replace(bar=bars.get(name)) if name in wanted else each for name, each in run.items()}

    def worst_score(self, trial: Trial, results: Results, tolerance: Tolerance, first_run: CaseInfo | None) -> Score:
        """Of one side's results. In a first run, one that meets its bar has no fault."""
        digest = digest_of_results(results)
        run = _paired(None, self.scorer.scores(trial, {digest: results}, tolerance)[digest], False)
        run = self._with_bars(trial, run, digest, results, tolerance) if first_run else run
        heads = [
            each.head
            for each in run.values()
            if each.head and not (first_run and each.bar and meets_bar(first_run, each.bar))
        ]
        return max(heads, key=badness, default=_UNSCORED)

    def _evidence(self, trial: Trial, base: Results | None, head: Results) -> dict[str, Any]:
        return {name: self.scorer.evidence(trial, each) for name, each in (("head", head), ("base", base)) if each}

    def observe(
        self, case: Case, info: CaseInfo, tolerance: Tolerance, seed: int, *, both: bool = False
    ) -> Observation:
        """For the search. The oracle's rough answer settles most cases, and only a suspect gets its thorough one.

        A call that `both` sides must get right is "refused" where only the head does.
        """
        started = time.monotonic()
        try:
            trial = self.trial(case, seed)
            if not case.op.oracle.has_values:
                case.op.oracle.evaluate(case, trial.inputs)
            rough = case.op.oracle.expected(trial, rough=True)
            (sides,) = self.sides.stream([trial])
            self._note(case, sides[-1])
            if _is_sound(sides[-1]) and case.op.oracle.has_values and not isinstance(tolerance, Sqnr):
                is_near = partial(_is_roughly_right, trial, rough)
                if is_near(sides[-1]) and (not both or (_is_sound(sides[0]) and is_near(sides[0]))):
                    return Observation("right", sides[-1].trace, time.monotonic() - started)
        except OpgaugeError:
            return Observation("invalid")
        seconds = time.monotonic() - started
        found = judge(info, [self.run_of(trial, sides, tolerance)], compared=self._setup.base is not None)
        if is_wrong(found) or found.excused_by == "unconfirmed":
            # Another order of terms can cost severalfold at a size for which nobody chose it.
            is_slight = found.rule in (None, "drift", "masked_drift", "bias", "tolerance") and found.base and found.head
            is_drift = is_slight and found.base and found.head and not is_far_worse(found.base, found.head)
            return Observation("right" if is_drift else "wrong", sides[-1].trace, seconds)
        if found.verdict in ("unsupported", "removed") or (found.verdict == "unjudged" and not found.base):
            status: Literal["invalid", "refused"] = "invalid" if found.verdict == "unjudged" else "refused"
            return Observation(status, sides[-1].trace, seconds, found.reason)
        if both and (found.verdict == "new" or (found.verdict == "improved" and found.base and found.base.fault)):
            return Observation("refused", sides[-1].trace, seconds, found.reason)
        is_shared = (
            found.base
            and found.head
            and found.head.gross
            and found.excused_by not in ("shared_with_plain", "as_good_as_plain")
        )
        return Observation("shared" if is_shared else "right", sides[-1].trace, seconds)


def _first_draws(trial: Trial) -> Trial:
    case = trial.case
    if case.draws <= _FIRST_DRAWS or not case.op.listed or case.gradient:
        return trial
    return trial.changed([each[[*range(_FIRST_DRAWS - 1), -1]] for each in trial.inputs], draws=_FIRST_DRAWS)


def _leaves_doubt(case: Case, run: Run) -> bool:
    return any(
        not each.agrees and each.head and each.head.outputs and (each.base or needs_bar(case, each.head))
        for each in run.values()
    )


def _is_sound(results: Results) -> bool:
    return not (results.failure or results.damage or results.changed or results.fallback)


def _is_roughly_right(trial: Trial, rough: Mapping[str, Expected], results: Results) -> bool:
    scores = scores_of(
        trial, results, rough, Ulp(_ROUGHLY_RIGHT_NARROW if is_narrow(trial.case.dtype) else _ROUGHLY_RIGHT)
    )
    return not any(each.fault for each in scores.values())


def _is_refusal(case: Case, head: Mapping[str, Score] | None) -> bool:
    """A wrong shape is not silent. Where axes were added or moved apart, it says that the kernel has no such calls."""
    if not (head and case.is_unlisted and CALL in head and head[CALL].fault == "shape"):
        return False
    ranks = [list(map(len, each)) for each in (case.argument_shapes, *case.op.listed)]
    return ranks[0] not in ranks[1:] or has_split_axes(case)


def _paired(base: Mapping[str, Score] | None, head: Mapping[str, Score] | None, is_refusal: bool) -> Run:
    """A side that has only something to say of the whole call says that of each result."""

    def of(side: Mapping[str, Score] | None, name: str) -> Score | None:
        if not side or name in side:
            return side[name] if side else None
        return max(side.values(), key=badness) if name == CALL else side.get(CALL)

    if head and is_refusal:
        head = {CALL: faulty("exception", head[CALL].detail or "")}
    names = list(head or [CALL])
    if head and base and CALL in base and CALL not in head and base[CALL].fault == "mutation":
        names = [CALL, *names]
    return {name: Scores(of(base, name), of(head, name)) for name in names}


def _bits_changed(base: Results, head: Results) -> float | None:
    pairs = [(base.arrays[name].data, each.data) for name, each in head.arrays.items() if name in base.arrays]
    if not pairs or any((one.shape, one.dtype) != (other.shape, other.dtype) for one, other in pairs):
        return None
    bits = [
        (one.reshape(-1).view(kind), other.reshape(-1).view(kind))
        for one, other in pairs
        for kind in [f"u{min(one.itemsize, 8)}"]
    ]
    changed, count = sum(np.count_nonzero(one != other) for one, other in bits), sum(one.size for one, _ in bits)
    return float(f"{changed / count:.3g}") if count else None
