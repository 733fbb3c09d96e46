"""Detail on a case that failed or changed, for a person to look at."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge_runner.probing.outcomes import Trial
from opgauge_runner.scoring.score import Errors, inputs_at, number_text

_WORST_KEPT = 8
HISTOGRAM_EDGES = (0.0, *(2.0**power for power in range(-2, 25)))


def error_evidence(trial: Trial, errors: Sequence[Errors]) -> dict[str, Any]:
    worst = []
    counts = np.zeros(len(HISTOGRAM_EDGES), int)
    for output, each in enumerate(errors):
        counts += np.histogram(each.ulp[each.expected.scored & ~each.wrong_kind], [*HISTOGRAM_EDGES, np.inf])[0]
        badness = np.where(each.wrong_kind, np.inf, each.ulp).reshape(-1)
        dtype = each.expected.dtype
        worst += [
            {
                "output": output,
                "index": [int(index) for index in np.unravel_index(flat, each.ulp.shape)[1:]],
                "inputs": inputs_at(trial, each, int(flat)),
                "actual": number_text(
                    each.actual.flat[flat], dtype if np.isfinite(each.actual.flat[flat]) else "float32"
                ),
                "expected": number_text(each.expected.values.flat[flat], dtype),
                "error": None if each.wrong_kind.flat[flat] else float(badness[flat]),
            }
            for flat in np.argsort(-badness)[:_WORST_KEPT]
            if badness[flat] > 0
        ]
    return {"worst": worst, "histogram": {"from": list(HISTOGRAM_EDGES), "counts": counts.tolist()}}
