"""What is said of a timed case besides its time: why it is slower, and which other costs changed."""

from opgauge.layer_names import layer_label
from opgauge.metrics import LEADING, Change, changed
from opgauge.records import CaseResult, Cause, Report
from opgauge.units import counted, format_seconds
from opgauge.verdicts.causes import growth_of

_IMPROVEMENTS_SHOWN = 5


def cause_text(cause: Cause) -> str:
    """Such as "aten::copy_ +310 µs, 3 calls (was 1)"."""
    text = f"{layer_label(cause.name)} +{format_seconds(growth_of(cause))}"
    if cause.head_calls is None or cause.base_calls is None:
        return text + (f" (was {format_seconds(cause.base_seconds)})" if cause.base_seconds else " (new)")
    before = "as before" if cause.base_calls == cause.head_calls else f"was {cause.base_calls:g}"
    return f"{text}, {cause.head_calls:g} call{'' if cause.head_calls == 1 else 's'} ({before})"


def first_cause(result: CaseResult | None) -> str | None:
    return cause_text(result.latency.causes[0]) if result and result.latency and result.latency.causes else None


def changed_costs(result: CaseResult, change: Change = "worse") -> list[str]:
    """Such as "peak memory is 8 MB (was 2 MB)"."""
    found = changed(result, "latency", change).items()
    return ["{} ({})".format(*metric.worded(figures)) for metric, figures in found if metric is not LEADING["latency"]]


def improved_costs(report: Report) -> list[str]:
    """No finding shows these."""
    lines = [f"Improved: {result.id}: {cost}" for result in report.cases for cost in changed_costs(result, "better")]
    rest = len(lines) - _IMPROVEMENTS_SHOWN
    return [*lines[:_IMPROVEMENTS_SHOWN], f"and {counted(rest, 'more improvement')}"] if rest > 0 else lines
