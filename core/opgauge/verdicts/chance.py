"""What several runs of one case say together: on other seeds, or again on the same inputs."""

from collections.abc import Sequence
from typing import Literal

from opgauge.records import Score
from opgauge.thresholds import THRESHOLDS as T
from opgauge.verdicts.rules import is_far_worse, is_garbage, severity, worsening
from opgauge.verdicts.scores import Facts, Scores

Standing = Literal["clear", "open", "confirmed", "refuted"]


def confirmation(seeds: Sequence[tuple[Score, Score]], facts: Facts, *, first_run: bool = False) -> Standing:
    """Judges a suspect from its scores on several seeds, holding each head to the worst that the base ever did."""
    base = worst([base for base, _ in seeds])
    agreeing = [head for _, head in seeds if worsening(base, head, facts, first_run=first_run)]
    far = [head for head in agreeing if (head.max_error or 0) > T.far * max(base.max_error or 0, 1)]
    steady = (base.max_error or 0) <= T.steady and not base.wrong_kind
    if len(agreeing) >= (3 if steady else T.most_seeds) or len(far) >= (2 if steady else 3):
        return "confirmed"
    possible = len(agreeing) + T.most_seeds - len(seeds)
    if len(seeds) < T.most_seeds and possible >= (2 if far and steady else 3):
        return "open"
    # Seeds tell chance from drift. They do not outvote a gross error.
    gross = steady and any(
        head.fault and (head.max_error or 0) > (T.dominant if head.gross else T.beyond_chance) for head in far
    )
    return "confirmed" if gross or (far and not is_garbage(base) and any(map(is_garbage, far))) else "refuted"


def worst(scores: Sequence[Score]) -> Score:
    """The worst of each figure over several runs of one case."""
    lead = max(scores, key=badness)
    if lead.max_error is None or len(scores) == 1:
        return lead
    figures = ("max_error", "rms_error", "wrong_kind", "wrong_zero_sign", "gross")
    most = {name: max(getattr(score, name) or 0 for score in scores) for name in figures}
    most["bias"] = max((score.bias for score in scores), key=lambda bias: abs(bias or 0))
    if lead.sqnr is not None:
        most["sqnr"] = min(score.sqnr for score in scores if score.sqnr is not None)
    if lead.usual_error is not None:
        most["usual_error"] = max(
            (each.max_error if each.usual_error is None else each.usual_error) or 0 for each in scores
        )
    return lead.model_copy(update=most)


def typical(scores: Sequence[Score]) -> Score:
    """Of several runs on the same inputs, the median. But one that was wrong once was wrong."""
    ordered = sorted(scores, key=badness)
    if is_far_worse(ordered[0], ordered[-1]):
        return ordered[-1].model_copy(update={"intermittent": True})
    return ordered[-1] if ordered[-1].fault not in (None, "tolerance") else ordered[len(ordered) // 2]


def badness(score: Score) -> tuple[int, int, bool, float]:
    return severity(score), score.wrong_kind, not score.within_tolerance, score.rms_error or 0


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
