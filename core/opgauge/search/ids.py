"""A case that was not planned, rebuilt from its id."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from opgauge.calls.call import Shapes
from opgauge.cases.case import GIVEN, SEARCHED, TIMED, Case, make_case
from opgauge.cases.op import Op
from opgauge.cases.variations import with_gradient, with_indices, with_layout, with_values
from opgauge.catalogue.definition import Setting
from opgauge.errors import OpgaugeError
from opgauge.suite.op_plan import OpPlan

_MOST_POOLED_INPUTS, _MOST_DRAWS = 64, 4
TIMED_LAYOUTS = ("transposed", "step2")  # of the first operand


def as_searched(case: Case) -> Case:
    """All else that makes a searched case follows from its id. A tiny one is drawn several times, against luck."""
    case = replace(
        case, origin="searched", shares_inputs=False, draws=1, values="normal" if case.values == GIVEN else case.values
    )
    if case.timed:
        return case
    if case.gradient:
        return with_gradient(case)
    if not case.op.oracle.has_values or any(role.example is not None and role.draw for role in case.op.arguments):
        return case  # its shapes may follow its values
    return with_values(
        replace(case, draws=max(1, min(_MOST_DRAWS, _MOST_POOLED_INPUTS // max(case.size, 1)))), case.values
    )


def rebuilt_case(plans: Sequence[OpPlan], case_id: str) -> tuple[Case, OpPlan] | None:
    """`plans` are those of its kernel."""
    if launch := re.search(r"/with:(config|opcheck)=([^/]*)", case_id):
        own = case_id.replace(launch[0], "")
        planned = ((case, plan) for plan in plans for case in plan.cases(["accuracy"]) if case.id == own)
        host = rebuilt_case(plans, own) or next(planned, None)
        return host and (replace(host[0], options={launch[1]: launch[2]}), host[1])
    parts = case_id.split("/")
    for plan in plans if len(parts) > 3 else ():
        with suppress(OpgaugeError, ValueError, IndexError):  # it is no case of this example
            found = _searched(plan, parts) if parts[-1] == SEARCHED else plan.varied_at(_shapes(plan.op, parts[2]))
            if case := next((each for each in found if each.id == case_id), None):
                return case, plan
    return None


def _shapes(op: Op, text: str) -> Shapes:
    shapes = [() if each in ("0d", "scalar") else tuple(map(int, each.split("x"))) for each in text.split(",")]
    return tuple(shapes * len(op.arguments) if len(shapes) == 1 else shapes)


def _searched(plan: OpPlan, parts: Sequence[str]) -> Iterator[Case]:
    op, rest = plan.op, [each for each in parts[4:-1] if each != plan.op.label]
    marked = {
        each.partition(":")[0]: assigned(each.partition(":")[2]) for each in rest if each.startswith(("at:", "with:"))
    }
    if "at" in marked and op.adjust:
        op = replace(op.adjust(marked["at"]), tf32=op.tf32)
    keywords = next(
        (assigned(each) for each in rest if "=" in each and ":" not in each.partition("=")[0] and each != op.label), {}
    )
    for dtype in plan.dtypes:
        case = make_case(op, dtype, Setting(_shapes(op, parts[2]), keywords), parts[3])
        if parts[3] == TIMED:
            case = replace(case, values="normal", timed=True)
        if move := marked.get("with", {}).get("indices"):
            case = with_indices(case, move)
        if any(each.startswith("grad") and "=" not in each for each in rest):
            case = with_gradient(case)
        yield as_searched(case)
        yield from (as_searched(with_layout(case, layout, only=0)) for layout in TIMED_LAYOUTS)


def assigned(text: str) -> dict[str, Any]:
    return {name: _value(value) for name, value in re.findall(r"(\w+)=(\([^)]*\)|[^,]*)", text)}


def _value(text: str) -> Any:
    if text.startswith("("):
        return tuple(map(_value, filter(None, text[1:-1].split(","))))
    with suppress(ValueError, SyntaxError):
        return float(text) if text in ("inf", "-inf") else ast.literal_eval(text)
    return text
