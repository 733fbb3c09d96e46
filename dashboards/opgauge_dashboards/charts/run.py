"""A comparison at a glance."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from opgauge.metrics import SPEEDUP
from opgauge.units import counted, format_interval, format_seconds
from opgauge_dashboards.case_lines import MOST_URGENT_FIRST, CaseLine, tally, urgency
from opgauge_dashboards.charts.figures import Chart, Trace, points, ratio_axis, rule, text, verdict_marker
from opgauge_dashboards.wording import label, times

_MOST_LABELLED = 9
_BAND_ROWS = 3
_MOST_DRAWN = 600
_MOST_NAMED = 12
_SPEEDUP = "speed-up over the base"

Link = Callable[[CaseLine], str | None]


def run_charts(lines: Sequence[CaseLine], link: Link) -> list[Chart]:
    timed = [_as_speedup(line) for line in lines if line.check == "latency" and line.change and line.change > 0]
    scored = [line for line in lines if line.check == "accuracy" and line.change is not None]
    charts = [_speed_change(timed, link)] if timed else []
    charts += [_speedups(raced, link)] if (raced := [line for line in lines if line.speedup]) else []
    return charts + ([_speed_against_error(timed, scored, link)] if timed or scored else [])


def _as_speedup(line: CaseLine) -> CaseLine:
    """So that in every chart higher is faster."""
    change, low, high = (each and 1 / each for each in (line.change, line.high, line.low))
    return line._replace(change=change, low=low, high=high)


def _ratio(line: CaseLine) -> float:
    return 1.0 if line.change is None else line.change


def _timing_text(line: CaseLine) -> str:
    interval = f" ({format_interval(line.low, line.high)})" if line.low and line.high else ""
    both = line.base and line.head and f"{format_seconds(line.base)} → {format_seconds(line.head)}"
    return text(line.case, line.hardware, f"{line.verdict}: {times(_ratio(line))}{interval}", both)


def _speed_change(timed: Sequence[CaseLine], link: Link) -> Chart:
    return _ratios("Speed change", _SPEEDUP, timed, link)


def _speedups(raced: Sequence[CaseLine], link: Link) -> Chart:
    """Drawn as a change of speed is, with the baseline in the base's place. No verdict rests on it."""
    lines = []
    for line, speedup in ((line, line.speedup) for line in raced if line.speedup):
        standing = "faster" if speedup.low > 1 else "behind" if speedup.high < 1 else "same"
        lines.append(
            line._replace(verdict=standing, base=None, change=speedup.ratio, low=speedup.low, high=speedup.high)
        )
    return _ratios("Speed-up over the baseline", SPEEDUP.axis, lines, link)


def _ratios(title: str, axis: str, timed: Sequence[CaseLine], link: Link) -> Chart:
    """The most urgent cases get a row each. The others share a band below them, in the order of their ratios."""
    shown = sorted(timed, key=urgency)[:_MOST_DRAWN]
    changed = sum(line.verdict != "same" for line in shown)
    count = len(shown) if len(shown) <= _MOST_LABELLED else min(changed, _MOST_LABELLED - _BAND_ROWS)
    own, others = sorted(shown[:count], key=_ratio), sorted(shown[count:], key=_ratio)
    rows = {-float(row): line for row, line in enumerate(own)}
    names = {row: " on ".join(filter(None, (line.case, line.hardware))) for row, line in rows.items()}
    band = {-count - (_BAND_ROWS - 1) * place / len(others): line for place, line in enumerate(others)}
    names |= {-count: counted(len(others), "other case" if own else "case")} if others else {}
    data = []
    for verdict in reversed(MOST_URGENT_FIRST):  # the urgent ones on top
        if members := {row: line for row, line in (rows | band).items() if line.verdict == verdict}:
            data.append(_intervals(verdict, members, link, crowded=members.keys().isdisjoint(rows)))
    style = {"xref": "paper", "x": 0, "xanchor": "left", "yanchor": "bottom", "yshift": 5, "showarrow": False}
    ends = [end for line in shown for end in (line.low, line.change, line.high) if end]
    height = count + (_BAND_ROWS if others else 0)
    layout = {
        "xaxis": ratio_axis(axis, ends, span=1.3),
        "yaxis": {"visible": False, "range": [0.6 - height, 0.8]},
        "shapes": [rule("x", 1)],
        "legend": {"traceorder": "reversed"},
        "annotations": [{"text": text(name), "y": row, **style} for row, name in names.items()],
    }
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in tally(timed)["latency"].items())
    cut = f" The {len(shown)} that changed most are drawn." if len(shown) < len(timed) else ""
    summary = f"{counted(len(timed), 'timed case')}, each with its interval: {counts}.{cut}"
    return Chart(title, summary, data, layout, max(280, 80 + 34 * height))


def _intervals(verdict: str, rows: Mapping[float, CaseLine], link: Link, *, crowded: bool) -> Trace:
    marker, lines = verdict_marker(verdict), rows.values()
    bars = {
        "array": [(each.high or _ratio(each)) - _ratio(each) for each in lines],
        "arrayminus": [_ratio(each) - (each.low or _ratio(each)) for each in lines],
        "color": "--line-strong" if crowded else marker["color"],
        "thickness": 1.5,
        "width": 0,
    }
    marker |= {"size": marker["size"] - 4} if crowded else {}
    style = {"marker": marker, "error_x": bars, "customdata": list(map(link, lines))}
    return points(label(verdict), map(_ratio, lines), rows, map(_timing_text, lines), **style)


def _most_changed(lines: Sequence[CaseLine]) -> dict[tuple[str, str, str], CaseLine]:
    groups = defaultdict(list)
    for line in lines:
        groups[line.op, line.dtype, line.hardware].append(line)
    return {key: min(members, key=urgency) for key, members in groups.items()}


def _speed_against_error(timed: Sequence[CaseLine], scored: Sequence[CaseLine], link: Link) -> Chart:
    speeds, errors = _most_changed(timed), _most_changed(scored)
    leads = {key: min(filter(None, (speeds.get(key), errors.get(key))), key=urgency) for key in speeds | errors}
    shown = sorted(leads, key=lambda key: urgency(leads[key]))[:_MOST_DRAWN]
    x = {key: _ratio(speeds[key]) if key in speeds else 1.0 for key in shown}
    y = {key: _ratio(errors[key]) if key in errors else 1.0 for key in shown}
    # A NaN or a crash has no size, so it is drawn beyond all that have one.
    sized = [1.0, *(value for value in y.values() if 0 < value < math.inf)]
    beyond = max(4.0, (max(sized) / min(sized)) ** 0.25)
    edges = {math.inf: max(sized) * beyond, 0.0: min(sized) / beyond}
    y_axis = ratio_axis("largest error, head over base", (edges.get(value, value) for value in y.values()), span=10)
    ticks = dict(zip(y_axis["tickvals"], y_axis["ticktext"], strict=True))
    for fault in edges.keys() & y.values():
        ticks = {at: tick for at, tick in ticks.items() if (at <= max(sized) if fault else at >= min(sized))}
        ticks[edges[fault]] = times(fault)

    def hover(key: tuple[str, str, str]) -> str:
        time = f"speed-up: {times(x[key])}" if key in speeds else "not timed"
        return text(" ".join(key), time, f"error: {times(y[key])}" if key in errors else "not scored")

    data = []
    for verdict in reversed(MOST_URGENT_FIRST):
        if keys := [key for key in shown if leads[key].verdict == verdict]:
            style = {"marker": verdict_marker(verdict), "customdata": [link(leads[key]) for key in keys]}
            if verdict in ("regressed", "slower") and len(keys) <= _MOST_NAMED:
                names = {
                    (round(math.log10(x[key]), 1), round(math.log10(edges.get(y[key], y[key])))): key for key in keys
                }
                labels = [text(key[0]) if key in names.values() else "" for key in keys]
                style |= {"mode": "markers+text", "text": labels, "textposition": "top center"}
            heights = (edges.get(y[key], y[key]) for key in keys)
            data.append(points(label(verdict), map(x.get, keys), heights, map(hover, keys), **style))
    layout = {
        "xaxis": ratio_axis(_SPEEDUP, x.values(), span=1.3),
        "yaxis": y_axis | {"tickvals": list(ticks), "ticktext": list(ticks.values())},
        "shapes": [rule("x", 1), rule("y", 1)],
        "legend": {"traceorder": "reversed"},
    }
    summary = "A point for each op and dtype, at its most changed cases. Right is faster, and up is less accurate."
    untimed = " What was not timed lies at 1×." if errors.keys() - speeds.keys() else ""
    return Chart("Speed against error", summary + untimed, data, layout, 280)
