"""A comparison whose table has every column."""

from opgauge import records as r
from service.samples import regressed_report

HOSTILE = "=a|`b`<img/src=x>@all"


def timed(rows, speedup, *, op="norm", variant="", verdict="faster", bits=0.3):
    def score(error):
        return r.Score(within_tolerance=True, max_error=4 * error, rms_error=error, outputs=rows)

    seconds, ratio = rows * 1e-6, 1 / speedup
    latency = r.Latency(
        verdict=verdict,
        ratio=ratio,
        low=ratio / 1.02,
        high=ratio * 1.02,
        base=r.Timing(seconds=seconds * speedup),
        head=r.Timing(seconds=seconds, bytes_per_second=8e9, share_of_peak=0.4),
        peak_memory=r.Metric(verdict="same", base=rows * 4096, head=rows * 4096),
        speedup=r.Speedup(ratio=3, low=2.9, high=3.1),
        rivals={"compiled": r.Rival(seconds=seconds / 2, ratio=0.5, low=0.49, high=0.51)},
        outputs=r.Accuracy(verdict="same", base=score(0.4), head=score(0.6), bits_changed=bits),
    )
    name = "/".join(filter(None, [op, "float32", f"{rows}x1024", "timed", variant]))
    return r.CaseResult(id=name, op=op, dtype="float32", latency=latency, sizes={"rows": rows})


def table_report(cases=None, **changes):
    cases = cases or [timed(1, 1, verdict="same"), timed(128, 2), timed(4096, 4)]
    fields = {"verdict": "passed", "findings": [], "notes": [], "cases": cases}
    return regressed_report().model_copy(update=fields | changes)
