"""Where a model's time goes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from opgauge.layer_names import layer_label, layer_pattern
from opgauge.records import Cause, Report

_SHOWN = 5


def by_pattern(layers: Sequence[Cause]) -> list[Cause]:
    """The same layer of all blocks as one, the costliest first."""
    groups: dict[str, list[Cause]] = defaultdict(list)
    for layer in layers:
        groups[layer_pattern(layer.name)].append(layer)
    summed = (
        Cause(
            name=layer_label(pattern if len(members) > 1 else members[0].name),
            base_seconds=sum(each.base_seconds for each in members),
            head_seconds=sum(each.head_seconds for each in members),
        )
        for pattern, members in groups.items()
    )
    return sorted(summed, key=lambda each: -each.head_seconds)


def share_lines(report: Report) -> Iterator[str]:
    for result in report.cases:
        groups = by_pattern(result.latency.layers) if result.latency else []
        if total := sum(each.head_seconds for each in groups):
            shares = [f"{each.name} {each.head_seconds / total:.0%}" for each in groups[:_SHOWN]]
            if rest := sum(each.head_seconds for each in groups[_SHOWN:]):
                shares.append(f"all others {rest / total:.0%}")
            yield f"Time by layer of {result.op} in {result.dtype}: {', '.join(shares)}"
