"""A reproducer's body, from a trial and the rule that it breaks. It returns a complaint while the fault is there."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgauge.calls import layouts
from opgauge.calls.call import variables
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.cases.inputs import NUDGES
from opgauge.cases.trial import Trial
from opgauge.numerics.formats import Array, eps_of
from opgauge.records import Score
from opgauge_runner.probe import messages
from opgauge_runner.probe.functions import argument_sources, keyword_sources
from opgauge_runner.repro.calling import (
    calling_lines,
    differentiated_lines,
    named_call,
    operand_lines,
    out_shape_and_layout,
    upstream_lines,
)
from opgauge_runner.scripts.parts import array_source

_BACKWARD_TWICE = """\
leaves = [each.requires_grad_() for each in [{wanted}]]
ends = outputs({arguments})
ends = ends if isinstance(ends, (tuple, list)) else [ends]
pairs = [(y, upstream(at, y.shape).to(y.dtype)) for at, y in enumerate(ends) if y.requires_grad]
ends, seeds = map(list, zip(*pairs))
backward = lambda: [each.clone() for each in torch.autograd.grad(ends, leaves, seeds, True, materialize_grads=True)]
snapshot = lambda tensors: [to_numpy(each)[0].tobytes() for each in tensors]
seeds_before, ends_before, first = snapshot(seeds), snapshot(ends), backward()
if snapshot(seeds) != seeds_before:
    return "the upstream gradient was changed"
if snapshot(ends) != ends_before:
    return "the backward pass changed the output"
if not all(torch.allclose(one, other, rtol=0.05, atol=0.01 * float(one.abs().max()), equal_nan=True)
           for one, other in zip(first, backward())):
    return "a second backward pass gives another gradient"
"""
_OF_THE_BACKWARD_PASS = ("changes_upstream", "changes_output", "changes_saved", "second_backward")
OF_INVARIANTS = ("not_deterministic", "depends_on_batch")


class Limit(NamedTuple):
    """What one result is held to; `allowed` is infinite where an element is not judged."""

    name: str
    expected: Array
    allowed: Array
    dtype: str | None
    zero_signs: bool = False
    any_sign: bool = False  # a factorisation fixes its vectors only up to sign
    projected: bool = False  # a large gradient is held to its sums along a few directions

    def lines(self) -> list[str]:
        options = (
            ", zero_signs=True" * self.zero_signs
            + ", any_sign=True" * self.any_sign
            + ", along=projected" * self.projected
        )
        return [
            f"expected = {array_source(self.expected)}",
            f"allowed = {array_source(self.allowed)}",
            f"return check(results[{self.name!r}], expected, allowed, {self.dtype!r}{options})",
        ]


def of_values(trial: Trial, form: str, judging: Sequence[str]) -> list[str]:
    """`judging` are the last lines, which have `results`."""
    return [*operand_lines(trial), *calling_lines(trial, form), *judging]


def of_the_call(trial: Trial, form: str, head: Score | None) -> list[str]:
    """For a fault that no value shows. One that raises, or that a guard band shows, needs only the call."""
    case, names, damage = trial.case, variables(len(trial.case.operands)), head and head.damage
    lines, call = operand_lines(trial), f"call({', '.join(names)})"
    if case.must_raise:
        return [
            *lines,
            "try:",
            f"    {call}",
            "except Exception:",
            "    return None",
            'return "it returned where it must raise"',
        ]
    if head and head.wrapped and not head.fault:
        return [*lines, f'return "the result is wrapped" if isinstance({call}, (tuple, list)) else None']
    if damage == "shares_output":
        snapshot = "[to_numpy(each)[0].tobytes() for each in first.values()]"
        complaint = f'return "the second call changed the first one\'s output" if before != {snapshot} else None'
        return [
            *lines,
            f"first = named_arrays({call})",
            f"before = {snapshot}",
            *operand_lines(trial, 1),
            call,
            complaint,
        ]
    if damage in OF_INVARIANTS:
        return _of_invariant(trial, form)
    if damage in _OF_THE_BACKWARD_PASS:
        twice = _BACKWARD_TWICE.format(
            wanted=", ".join(names[index] for index in case.gradient), arguments=", ".join(names)
        )
        return [*lines, *upstream_lines(trial), *differentiated_lines(case.call), *twice.splitlines()]
    *before, last = calling_lines(trial, form)
    if damage in ("changes_input", "writes_gaps"):
        made = next(at for at, line in enumerate([*before, last]) if line.startswith("results"))
        calling, kept = [*before, last], f"[{', '.join(_kept_memory(trial, form))}]"
        return [
            *lines,
            *calling[:made],
            *_BLANKED,
            f"before = {kept}",
            *calling[made:],
            f'return "memory that is no result was changed" if before != {kept} else None',
        ]
    if head and head.fault == "shape":
        shapes = {
            name: each.values.shape[1:]
            for name, each in case.op.oracle.expected(trial, rough=True).items()
            if not each.is_projected
        }
        is_wanted = f"name in {list(shapes)} or not name.startswith('grad ')"
        found = f"{{name: to_numpy(each)[0].shape for name, each in results.items() if {is_wanted}}}"
        return [
            *lines,
            *before,
            last,
            f"found, expected = {found}, {shapes}",
            'return f"got {found}, expected {expected}" if found != expected else None',
        ]
    return [*lines, *before, last]


def _of_invariant(trial: Trial, form: str) -> list[str]:
    case, names = trial.case, variables(len(trial.case.operands))
    batched = case.options.get("batched", ())
    count = case.shapes[batched[0]][0] if batched else 0
    once = [
        *operand_lines(trial),
        *(f"{names[at]} = {names[at]}[rows]" for at in batched),
        *["seed(0)"] * bool(case.op.signature and case.op.signature.random),
        *calling_lines(trial, form),
        "return {name: to_numpy(each)[0] for name, each in results.items() if hasattr(each, 'shape')}",
    ]
    others, pairs = (
        (f"other_batches({count}, {case.options['batches']})", f"shared_rows(first, once(rows), rows, {count})")
        if batched
        else ('[("on another call", None)] * 50', "((name, first[name], each) for name, each in once(rows).items())")
    )
    return [
        "def once(rows):",
        *(f"    {line}" for line in once),
        f"first = once(np.arange({count}))",
        f"for where, rows in {others}:",
        f"    for name, expected, found in {pairs}:",
        "        if expected.tobytes() != found.tobytes():",
        '            return f"{name} has other bits {where}"',
    ]


_BLANKED = [
    "def bytes_of(value, own=None):",
    "    array = to_numpy(value)[0].copy()",
    "    if own:  # the elements that are its to write",
    "        own(array)[...] = 0",
    "    return array.tobytes()",
]


def _kept_memory(trial: Trial, form: str) -> Iterator[str]:
    """Each operand that is no result, and the gaps of each that is."""
    case, call = trial.case, trial.case.call
    written = {*call.written, *([0] if form == "inplace" else ())}
    arrays = [
        (name, each.shape, each.layout, at in written)
        for at, (name, each) in enumerate(zip(variables(len(case.operands)), case.operands, strict=True))
        if not (
            each.scalar or at == case.options.get("host_operand") or (call.signature and at in call.signature.scratch)
        )
    ]
    for name, shape, layout, is_written in [
        *arrays,
        *([("out", *out_shape_and_layout(trial), True)] if form == "out" else ()),
    ]:
        if layout == CONTIGUOUS and not is_written:
            yield f"bytes_of({name})"
        elif layout != CONTIGUOUS:
            own = f", lambda array: {layouts.view_source('array', layout, shape)}"
            yield f"bytes_of({name}_buffer{own * is_written})"


def validated(trial: Trial, validator: str) -> list[str]:
    """Like the next two, the whole body."""
    call = trial.case.call
    assert call.signature is not None
    module, _, name = validator.partition(":")
    first, dot, rest = name.partition(".")
    names = ", ".join(variables(len(call.operands)))
    arguments = ", ".join([*argument_sources(call.signature), *keyword_sources(trial.case.all_keywords)])
    return [
        *operand_lines(trial),
        f"from {module} import {first} as validator",
        f"result = call({names})",
        "arrays = named_arrays(result)",
        "arrays = {name: to_numpy(each)[0] if hasattr(each, 'shape') else each for name, each in arrays.items()}",
        f"[{names}] = [to_numpy(each)[0] for each in [{names}]]",
        f"return complaint(validator{dot}{rest}, rebuilt(outline_of(result), arrays), {arguments})",
    ]


def distributed(trial: Trial, name: str, baseline: messages.CallSource) -> list[str]:
    return [
        *(line.replace(" as kernel", " as baseline") for line in baseline.imports if " as kernel" in line),
        "plain = " + re.sub(r"(?<![\w.])kernel(?=[.(])", "baseline", baseline.source),
        "def sample(call, number):",
        *(f"    {line}" for line in operand_lines(trial)),
        "    seed(number)",
        f"    return thinned(to_numpy(({named_call(trial.case.call)})[{name!r}])[0].astype(float))",
        "ours, theirs = (np.array([sample(each, number) for number in [*range(SEEDS), 0]]) for each in (call, plain))",
        f"return (difference(ours, theirs, {eps_of(trial.case.dtype)}) or [None, None])[1]",
    ]


def true_to_its_draw(trial: Trial, name: str, allowed: float) -> list[str]:
    """A random op's gradient, against its own outputs on either side of the point, all under one seed."""
    case = trial.case
    order = case.call.gradient_names.index(name)
    own, operand = variables(len(case.operands))[case.gradient[order]], case.operands[case.gradient[order]]
    points = trial.inputs[case.gradient[order]][1 + 2 * NUDGES * order :][: 2 * NUDGES]
    *start, differentiate = calling_lines(trial, "plain")
    return [
        *operand_lines(trial),
        *start,
        f"def weighted({own}):",
        "    seed(0)",
        f"    found = enumerate(({named_call(case.call)}).values())",
        "    weighted = [to_numpy(y)[0].astype(float) * to_numpy(upstream(at, y.shape))[0] for at, y in found]",
        "    return np.concatenate(weighted, axis=None)",
        f"points = {array_source(points)}",
        f'seen = np.array([weighted(to_native(each.copy(), "{operand.dtype}")) for each in points])',
        "seed(0)",
        differentiate,
        "seen = seen[::2] - seen[1::2]",
        f"foretold = ((points[::2] - points[1::2]) * to_numpy(results[{name!r}])[0]).reshape({NUDGES}, -1)",
        "lengths = np.maximum(np.linalg.norm(seen, axis=1), np.linalg.norm(foretold, axis=1))",
        "shares = (seen.sum(1) - foretold.sum(1)) / lengths",
        f'return None if np.sqrt(np.mean(shares**2)) <= {allowed:.3g} else "the gradient is not that of its own draw"',
    ]


def of_decibels(name: str, expected: Array, least: float, *, by_rows: bool) -> list[str]:
    """The last lines, for a lossy op."""
    axes = "(-1, -2)" if by_rows else "(None,)"
    return [
        f"expected = {array_source(expected)}",
        f"signal, noise = abs(expected) ** 2, abs(to_numpy(results[{name!r}])[0] - expected) ** 2",
        f"ratios = [np.maximum(signal.mean(axis), signal.mean()) / noise.mean(axis) for axis in {axes}]",
        "ratio = 10 * np.log10(min(np.min(each) for each in ratios))",
        f"if not ratio >= {least:.2f} and expected.any():",
        f'    return f"a signal-to-noise ratio of {{ratio:.1f}} dB, expected at least {least:.1f}"',
    ]
