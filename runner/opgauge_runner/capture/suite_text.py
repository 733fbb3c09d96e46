"""The suite file that `opgauge capture` prints."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from opgauge.calls.layouts import CONTIGUOUS
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import is_inexact
from opgauge.suite.model import Suite
from opgauge.suite.reading import parse_suite
from opgauge.units import counted, format_seconds
from opgauge_runner.capture.aten import Mapped, NoCase, map_call
from opgauge_runner.capture.strides import layout_of
from opgauge_runner.probe.model_messages import OpCall

_WIDTH = 118
_CANCELLING = ("gelu", "gelu_tanh")
_UNMARKED_VIEWS = ("aten::_unsafe_view",)


@dataclass
class _Entry:
    """The calls that make one case, or one line of what is left."""

    calls: int = 0
    seconds: float = 0.0
    remarks: list[str] = field(default_factory=list)

    def add(self, call: OpCall, remarks: Sequence[str]) -> None:
        self.calls += call.calls
        self.seconds += call.seconds
        self.remarks += [each for each in remarks if each and each not in self.remarks]


def suite_text(model: str, suite: Suite, calls: Sequence[OpCall]) -> str:
    grids: dict[str, _Entry] = {}
    left: dict[str, _Entry] = {}
    views: Counter[str] = Counter()
    for call in calls:
        if call.is_view or call.op in _UNMARKED_VIEWS:
            views[_name(call)] += call.calls
            continue
        try:
            grid, remarks = _grid(map_call(call.op, call.arguments), in_place=call.op.endswith("_"))
            grids.setdefault(grid, _Entry()).add(call, remarks)
        except NoCase as reason:
            left.setdefault(_signature(call), _Entry()).add(call, [str(reason)])
    total = sum(each.seconds for each in [*grids.values(), *left.values()]) or 1
    count = sum(call.calls for call in calls)
    covered = sum(each.seconds for each in grids.values()) / total
    lines = _comment(
        f"The forward pass of {model} on {suite.device} makes {counted(count, 'call')} to torch's dispatcher, in "
        f"{format_seconds(total)}. Here are {counted(len(grids), 'distinct case')}, the costliest first, which cover "
        f"{covered:.1%} of that time. To try them on another device, change 'device' and run: opgauge run --suite FILE"
    )
    lines += [f"framework: {suite.framework}", f"device: {suite.device}"]
    lines += [f"options: {json.dumps(suite.options)}"] if suite.options else []
    lines += ["checks: [accuracy]", "ops: []", "grids:" if grids else "grids: []"]
    for grid, entry in _costliest_first(grids):
        lines += [f"  # {_cost(entry, total)}{'; ' * bool(entry.remarks)}{'; '.join(entry.remarks)}", f"  - {grid}"]
    if left:
        lines += ["", "# Not mapped to a case, so not checked by this suite:"]
    for signature, entry in _costliest_first(left):
        lines += [f"#   {signature}", f"#     {_cost(entry, total)}; {entry.remarks[0]}"]
    if views:
        listed = ", ".join(f"{name} ({count:,})" for name, count in views.most_common())
        lines += ["", *_comment(f"Views, which compute nothing and show as the layouts above: {listed}.")]
    return "\n".join(lines) + "\n"


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="# ", break_long_words=False)


def _costliest_first(entries: Mapping[str, _Entry]) -> Iterator[tuple[str, _Entry]]:
    return iter(sorted(entries.items(), key=lambda item: -item[1].seconds))


def _cost(entry: _Entry, total: float) -> str:
    return f"{entry.seconds / total:.1%} of the time, {counted(entry.calls, 'call')}"


def _name(call: OpCall) -> str:
    return call.op.removeprefix("aten::")


def _signature(call: OpCall) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return f"{value['dtype']}{value['shape']}"
        return f"[{', '.join(map(shown, value))}]" if isinstance(value, list) else json.dumps(value)

    given = (f"{name}={shown(value)}" for name, value in call.arguments.items() if value is not None)
    return f"{_name(call)}({', '.join(given)})"


def _grid(mapped: Mapped, *, in_place: bool) -> tuple[str, list[str]]:
    """As one line of YAML, with how the case differs from the call. Raises NoCase."""
    op = CATALOGUE[mapped.op]
    own = [
        each
        for each, role in zip(mapped.inputs, op.inputs, strict=True)
        if isinstance(each, dict) and role.follows_case
    ]
    # A tensor without axes takes the others' dtype, as a number does.
    names = {each["dtype"] for each in own if each["shape"]} or {each["dtype"] for each in own}
    if len(names) != 1:
        raise NoCase("its inputs differ in dtype" if names else "it has no tensor input")
    grid: dict[str, Any] = {"ops": op.name, "dtypes": names.pop(), "shapes": [[]]}
    layouts, remarks = [], [mapped.remark]
    for each in mapped.inputs:
        if isinstance(each, dict):
            if each["strides"] is None:
                raise NoCase("it takes a sparse tensor")
            layout, is_exact = layout_of(each["shape"], each["strides"])
            remarks += [] if is_exact else [f"the strides {each['strides']} are tried as {layout}"]
        elif "options" in grid or isinstance(each, str) or (isinstance(each, float) and not is_inexact(grid["dtypes"])):
            raise NoCase("a case cannot have such a number as an input")
        else:
            layout, grid["options"] = "scalar", {"scalar": each}
        grid["shapes"][0].append(list(each["shape"]) if isinstance(each, dict) else [])
        layouts.append(layout)
    if set(layouts) != {CONTIGUOUS}:
        grid["layouts"] = layouts
    if keywords := {
        key: value for key, value in mapped.keywords.items() if op.keywords.get(key, type(value)()) != value
    }:
        grid["keywords"] = keywords
    if op.name in _CANCELLING:
        grid["tolerance"] = "torch"
        remarks.append("held to torch's tolerance, as torch's own formula cancels in the negative tail")
    if in_place:
        grid["forms"] = "inplace"
    text = yaml.safe_dump(grid, default_flow_style=True, sort_keys=False, width=10_000).strip()
    try:
        parse_suite(f"framework: torch\ngrids: [{text}]")
    except OpgaugeError as error:
        raise NoCase(str(error).splitlines()[0].rpartition(": ")[2]) from None
    return text, remarks
