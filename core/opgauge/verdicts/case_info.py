"""What the rules are told of a generated case, and how a finding words it."""

import math

from opgauge import dtypes
from opgauge.calls.layouts import CONTIGUOUS, describe_layout
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.indices import index_operands
from opgauge.cases.input_classes import ORDINARY, uniform_range
from opgauge.cases.inputs import UPSTREAM_LENGTH
from opgauge.cases.tolerances import Tolerance, is_stated
from opgauge.cases.variations import is_strided, with_upstream
from opgauge.numerics.formats import is_inexact, is_narrow, precision
from opgauge.verdicts.scores import CaseInfo, Facts

_INPUTS = {
    "normal": "ordinary inputs",
    "ties": "small whole and half numbers",
    "near_one": "inputs near 1",
    "offset": "inputs with a large offset",
    "spread": "inputs of all magnitudes",
    "special": "special values",
    "constant": "constant rows",
    "dominant": "rows with one dominant term",
    "sparse": "rows with zeros",
    "hard": "inputs near a root, tail or edge",
    "one_nan": "a long row with one NaN",
    "sweep": "a sweep of the dtype",
    "limits": "the dtype's limits",
    "powers": "integers near powers of two",
    "masked": "rows with whole blocks masked",
    "far_below": "scores far below zero",
    "confident": "logits that are confident and right",
    "zero_blocks": "blocks of zeros",
    "near_root": "inputs next to a root",
    "near_overflow": "complex inputs just short of overflow",
    "literal": "a literal case",
    "equal": "operands that are equal",
    "cancelling": "terms that cancel",
    "unread": "NaN in elements that the baseline does not read",
}
_INDICES = {
    "shuffled": "with its indices in another order",
    "uneven": "with uneven lengths",
    "at_the_ends": "with indices at the ends of their range",
    "hidden_tails": "with the end of each row masked",
}
_FORMS = {
    "out": "with out=",
    "inplace": "in place",
    "operator": "as an operator",
    "augmented": "as an in-place operator",
}


def _error_of_equal_terms(case: Case) -> float:
    """A broadcast can make all terms of a sum equal. Their roundings then add up or cancel, as the order has it."""
    if not case.op.oracle.bound.conditioned or is_narrow(case.dtype):  # a narrow dtype is summed in float32
        return 0
    return max((each.shape[0] for each in case.operands if each.layout == "broadcast"), default=0) / 8


def case_info(case: Case, tolerance: Tolerance = "default") -> CaseInfo:
    op, circumstances = case.op, _circumstances(case)
    other_shapes = case.shapes != op.family.settings[0].shapes
    if case.timed:
        shown = case.argument_shapes if case.origin == "searched" else case.shapes[:1]  # any may have moved
        place = "at " + " and ".join(dict.fromkeys("x".join(map(str, shape)) or "0d" for shape in shown))
    else:
        place = f"on {_INPUTS.get(case.values, f'{case.values} inputs')}"
        if (
            other_shapes
            and case.literal is None
            and case.values != "sweep"
            and not (case.gradient or case.origin == "searched")
        ):
            circumstances = [*circumstances, f"of shape {list(case.shapes[0])}"]
    accumulates = op.oracle.bound.conditioned or bool(case.gradient) or case.dtype in dtypes.COMPLEX
    dtype_order = op.dtypes.index(case.dtype) if case.dtype in op.dtypes else 0
    # A broadcast fails for most reasons that any other view does, so it says the least about which.
    is_broadcast = any(
        each.startswith("broadcast") for each in (case.upstream_layout, *(x.layout for x in case.operands))
    )
    # A kernel may insist on packed operands, but autograd chooses the layout of an upstream gradient.
    is_view = op.signature and case.values != GIVEN and is_strided(with_upstream(case, CONTIGUOUS))
    # At a size that nobody chose, only a gross error counts, and a stated tolerance is not known to hold.
    is_searched = case.origin == "searched"
    usual = case.values in ("normal", GIVEN) and not (is_broadcast or is_searched)
    facts = Facts(
        case.literal is not None, accumulates, is_stated(tolerance, case) and not is_searched,
        _error_of_equal_terms(case), usual=usual,
        elementwise=op.family.elementwise and not case.gradient,
    )  # fmt: skip
    return CaseInfo(
        case.id,
        op.name,
        case.dtype,
        facts,
        "timed" if case.timed else "gradients" if case.gradient else "forward",
        ordinary=case.values in ORDINARY or bool(uniform_range(case.values)),
        eps=precision(case.dtype).eps if is_inexact(case.dtype) else 0,
        where=place,
        how=" ".join(circumstances),
        complexity=(
            len(_circumstances(case)) + bool(case.gradient),
            case.is_unlisted,
            dtype_order,
            other_shapes,
            len(case.keywords),
            is_broadcast,
        ),
        rarity={"normal": 0, "large": 1}.get(case.values, 2),
        size=case.draws * (sum(map(math.prod, case.shapes)) + UPSTREAM_LENGTH * bool(case.gradient)),
        is_listed=case.origin == "listed",
        is_searched=is_searched,
        if_refused="unsupported" if case.is_unlisted or is_view else None,
    )


def _circumstances(case: Case) -> list[str]:
    first = case.op.family.settings[0].keywords
    keywords = ", ".join(f"{key}={value}" for key, value in case.keywords.items() if first.get(key, ...) != value)
    notes = [f"with {keywords}"] if keywords else []
    notes += [f"with {name}={value}" for name, value in case.op.settings.items()]
    if move := case.options.get("indices"):
        notes.append(_INDICES.get(move) or f"with {case.operands[index_operands(case)[0]].dtype} indices")
    for layout in sorted({operand.layout for operand in case.operands} - {CONTIGUOUS}):
        which = [index for index, operand in enumerate(case.operands) if operand.layout == layout]
        alone = len(which) == 1 < len(case.operands)
        notes.append(f"{f'with {case.op.inputs[which[0]].name} ' * alone}as {describe_layout(layout)}")
    if case.upstream_layout != CONTIGUOUS:
        notes.append(f"whose upstream gradient is {describe_layout(case.upstream_layout)}")
    notes += [_FORMS[case.form]] if case.form in _FORMS else []
    if any(operand.scalar for operand in case.operands) or "scalar" in case.options:
        form = "a Python number" if any(operand.scalar for operand in case.operands) else "a 0-d array"
        notes.append(f"with {case.options['scalar']:g} as {form}" if "scalar" in case.options else f"with {form}")
    if configuration := case.options.get("config"):
        notes.append(f"in the configuration {', '.join(configuration.split('+')[1:])}")
    notes += ["with its own defaults"] if "omitted" in case.options else []
    notes += [f"repeated to {case.options['rows']:,} rows, past 2³¹ elements"] if case.options.get("rows") else []
    return notes + ([f"in {case.mode} mode"] if case.mode != "eager" else [])
