"""From all the runs of one case to its verdict."""

from collections.abc import Sequence
from typing import Literal

from opgauge.records import Accuracy, CaseResult, Latency, Rank, Score
from opgauge.units import format_ulp
from opgauge.verdicts import bars
from opgauge.verdicts.accuracy import (
    MOST_SEEDS,
    NO_VALUES,
    STATISTICAL_OUTPUTS,
    confirmation,
    is_far_worse,
    is_garbage,
    typical,
    worsening,
    worst,
)
from opgauge.verdicts.scores import CaseInfo, Scores

OUT_OF_TIME = Accuracy(verdict="unjudged", reason="not run: the time budget was spent")
_FLAT = "the right output barely depends on the inputs, so this case cannot tell a right kernel from a stub"
_INTERMITTENT = "the same inputs give a right result on other calls, so the fault depends on earlier calls or on chance"


def combined(runs: Sequence[Scores]) -> Scores:
    """Of runs on the same inputs. Chance must not pass for drift, so a varying base is taken at its worst."""
    if not varies(runs):
        return runs[-1]
    bases, heads = [run.base for run in runs if run.base], [run.head for run in runs if run.head]
    base, head = worst(bases) if bases else None, typical(heads) if heads else None
    steady = [len({run.digests[side] for run in runs}) == 1 for side in range(len(runs[0].digests))]
    steady = steady or [len(set(bases)) == 1, len(set(heads)) == 1]
    shown = next((run for run in runs if run.head and head and run.head.rms_error == head.rms_error), runs[-1])
    return shown._replace(
        base=base and base.model_copy(update={"deterministic": steady[0]}),
        head=head and head.model_copy(update={"deterministic": steady[-1]}),
        digests=(),
    )


def varies(runs: Sequence[Scores]) -> bool:
    return len({run.digests or (run.base, run.head) for run in runs}) > 1


def is_suspect(case: CaseInfo, scores: Scores) -> bool:
    base, head = scores.base, scores.head
    return bool(base and head and not scores.agrees and worsening(base, head, case.facts))


def standing(case: CaseInfo, seeds: Sequence[Scores]) -> Literal["clear", "open", "confirmed", "refuted"]:
    """Whether the head is worse, by the seeds so far. The first of them is the one that the report shows."""
    base, head = seeds[0].base, seeds[0].head
    if seeds[0].bar and base is None:
        return bars.standing(case, [each.bar for each in seeds if each.bar], len(seeds))
    found = base and head and not seeds[0].agrees and worsening(base, head, case.facts)
    if not (base and head and found):
        return "clear"
    is_plain = head.intermittent or (case.facts.costly and head.outputs >= STATISTICAL_OUTPUTS)
    if not found.by_chance or (is_plain and is_far_worse(base, head)):
        return "confirmed"
    state = confirmation([(each.base, each.head) for each in seeds if each.base and each.head], case.facts)
    # Where other seeds give nothing to compare, nothing has spoken against the first.
    return "confirmed" if state == "open" and len(seeds) >= MOST_SEEDS else state


def judge(case: CaseInfo, seeds: Sequence[Scores], *, compared: bool, known: str | None = None) -> Accuracy:
    """`known` is the reason for which the case is listed as a known failure."""
    accuracy = _judge(case, seeds, compared, known)
    # On extreme inputs the right output is often all 0 or all NaN, and the question is whether the kernel's is.
    if case.ordinary and accuracy.head and accuracy.head.flat and accuracy.verdict in ("passed", "new", "same"):
        return Accuracy(verdict="unjudged", reason=_FLAT, known=known)
    return accuracy


def _judge(case: CaseInfo, seeds: Sequence[Scores], compared: bool, known: str | None) -> Accuracy:
    scores = seeds[0]
    base, head = scores.base, scores.head
    if scores.unjudged or (head and head.unscored and not head.outputs and not head.fault):
        reason = scores.unjudged or "none of its outputs has a right value to be held to"
        return Accuracy(verdict="unjudged", reason=reason, known=known)
    if head is None:
        if base and (base.max_error is not None or (base.outputs and not base.fault)):
            reason = f"no longer supported: {scores.unsupported}"
            return Accuracy(verdict="regressed", reason=reason, base=base, rank=rank_of(case, None))
        return Accuracy(verdict="unsupported", reason=scores.unsupported, base=base)
    if base is None and scores.bar:
        return _by_bar(case, seeds, "new" if compared else "passed", known)
    if base is None and head.fault is None:
        return Accuracy(verdict="new" if compared else "passed", reason=scores.remark, head=head)
    if base is None:
        return _fault("failed", head.detail or "", case, scores, known)

    state = standing(case, seeds)
    if state == "confirmed" and (found := worsening(base, head, case.facts)):
        return _fault("regressed", found.reason, case, scores)
    if is_garbage(base) and is_garbage(head) and (head.max_error is None or base.max_error is not None):
        reason = f"both sides fail it, so a new fault could not show: {head.detail}"
        return Accuracy(verdict="unjudged", reason=reason, base=base, head=head, known=known)
    if state == "clear" and not scores.agrees and worsening(head, base, case.facts):
        if head.fault and is_garbage(base) and (case.ordinary or base.fault in (*NO_VALUES, "shape")):
            if scores.bar:
                return _by_bar(case, seeds[:1], "improved", known).model_copy(update={"base": base})
            reason = f"{head.detail}; the base gave nothing to compare it with, so it is held to its tolerance"
            return _fault("failed", reason, case, scores, known)
        reason = f"the base had: {base.detail or base.fallback or 'larger errors'}"
        return Accuracy(verdict="improved", reason=reason, base=base, head=head)
    chance = f"worse on this seed, but by chance, as {len(seeds) - 1} more showed" if state == "refuted" else ""
    if scores.bar and bars.standing(case, [scores.bar], 1) == "clear":
        return _by_bar(case, seeds[:1], "same", known).model_copy(update={"base": base})
    known = (known or "the base has it too") if head.fault and base.fault else None
    return Accuracy(verdict="same", reason=chance or head.detail or scores.remark, base=base, head=head, known=known)


def _by_bar(
    case: CaseInfo, seeds: Sequence[Scores], if_met: Literal["passed", "new", "same", "improved"], known: str | None
) -> Accuracy:
    head, bar = seeds[0].head, seeds[0].bar
    assert head is not None and bar is not None
    state = bars.standing(case, [each.bar for each in seeds if each.bar], len(seeds))
    if state in ("open", "confirmed") or (head.intermittent and state != "clear"):
        if head.fault is None:
            symptom = f"{format_ulp(head.max_error or 0)}, beyond {bar.name}"
            head = head.model_copy(update={"within_tolerance": False, "fault": "tolerance", "symptom": symptom})
        accuracy = _fault("failed", bars.shortfall(bar), case, Scores(None, head), known)
        return accuracy.model_copy(update={"bar": bar.own})
    if (is_garbage(head) and is_garbage(bar.own)) or (head.fault and not bar.head.outputs):
        return Accuracy(verdict="unjudged", reason=f"{bars.unjudged(bar)}: {head.detail}", head=head, known=known)
    if shared := bars.shared(bar, head):
        return Accuracy(verdict=if_met, reason=head.detail or "", head=head, known=shared)
    met = head.model_copy(update={"within_tolerance": True, "fault": None, "symptom": None, "detail": None})
    chance = f"behind {bar.name} on this seed, but by chance, as {len(seeds) - 1} more showed"
    return Accuracy(verdict=if_met, reason=chance if state == "refuted" else seeds[0].remark, head=met)


def judge_timed(case: CaseInfo, bases: Sequence[Score], heads: Sequence[Score], known: str | None) -> Accuracy | None:
    """For the outputs that calls gave while they were timed. None where these hold nothing new."""
    base, head = worst(bases) if bases else None, typical(heads)
    if head.fault is None or (base and not is_far_worse(base, head)):
        return None
    verdict: Literal["regressed", "failed"] = "regressed" if base else "failed"
    return _fault(verdict, f"while it was timed: {head.detail}", case, Scores(base, head), None if base else known)


def case_result(
    case: CaseInfo, accuracy: Accuracy, latency: Latency | None, *, regressed_elsewhere: bool = False
) -> CaseResult:
    """A timed case shows its accuracy only where that needs a remark. A wrong kernel is never faster."""
    is_wrong = accuracy.verdict in ("regressed", "failed") and not accuracy.known
    if latency and is_wrong:
        latency = latency.model_copy(update={"speedup": None})
    if latency and latency.verdict == "faster" and (is_wrong or regressed_elsewhere):
        reason = f"its output is wrong{'' if is_wrong else ' on other inputs'}; {latency.reason}"
        latency = latency.model_copy(update={"verdict": "unsure", "reason": reason})
    head = accuracy.head
    plain = case.kind == "timed" and latency and accuracy.verdict in ("same", "passed") and head and not head.fallback
    return CaseResult(id=case.id, op=case.op, dtype=case.dtype, accuracy=None if plain else accuracy, latency=latency)


def _fault(
    verdict: Literal["regressed", "failed"], reason: str, case: CaseInfo, scores: Scores, known: str | None = None
) -> Accuracy:
    base, head = scores.base, scores.head
    reason += f"; {_INTERMITTENT}" if head and head.intermittent else ""
    return Accuracy(verdict=verdict, reason=reason, base=base, head=head, rank=rank_of(case, head), known=known)


def rank_of(case: CaseInfo, score: Score | None) -> Rank:
    if score and score.fault in (None, "tolerance") and not (score.fallback or score.wrapped or score.wrong_kind):
        harm = score.max_absolute_error if score.scaled_error is None else score.scaled_error
        # Two roundings of a value of the size that the inputs and the output have.
        if harm is not None and case.eps and harm <= 2 * case.eps and not (score.fault and case.facts.stated):
            return "negligible"
    return "ordinary" if case.ordinary else "extreme"
