"""The cases that hold a kernel to its own bits: on each call, and whatever rows are beside a row."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from opgauge.calls.invariants import shared_rows
from opgauge.cases.axes import is_within_limits
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.inputs import make_inputs
from opgauge.cases.variations import is_strided, with_shapes
from opgauge.errors import OpgaugeError

_LARGEST = 2**22  # elements
# On both sides of where a kernel starts to split rows that are too few to fill a GPU.
_BATCHES = (1, 2, 9, 65, 300)
_NO_BATCH = "its oracle has no leading axis of rows that are independent of each other"


def is_plain_call(case: Case) -> bool:
    """On ordinary values, in nothing but its size other than the suite or its example has it."""
    is_usual = case.values == GIVEN or (case.values == "normal" and not is_strided(case))
    is_other = case.timed or case.options or case.must_raise or case.unsupported or case.form != "plain"
    return is_usual and case.mode == "eager" and not is_other and all(map(math.prod, case.shapes))


def invariant_cases(cases: Sequence[Case], names: Collection[str], largest: int = _LARGEST) -> Iterator[Case]:
    """`cases` are one op's. Races and splits need long rows, so its largest call of each kind serves."""
    hosts: dict[object, Case] = {}
    for case in sorted(filter(is_plain_call, cases), key=lambda each: (_elements(each), len(each.gradient))):
        key = case.dtype, bool(case.gradient), repr(case.keywords) if case.op.listed else ""
        if key not in hosts or _elements(case) <= largest:
            hosts[key] = case
    listed = sorted({shapes[0][0] for case in cases[:1] for shapes in case.op.listed if shapes[0]})
    for host in hosts.values():
        host = host if host.gradient else replace(host, draws=1)
        if "deterministic" in names:
            yield replace(host, options={"invariant": "deterministic"})
        if "batch" in names and not host.gradient:
            yield _of_batch(host, [*_BATCHES, *listed], max(largest, _elements(host)))


def _elements(case: Case) -> int:
    return case.size // case.draws


def _of_batch(host: Case, lengths: Sequence[int], largest: int) -> Case:
    batched = next((each for each in _candidates(host) if _is_batch(host, each)), None)
    if batched is None:
        return replace(host, options={"invariant": "batch"}, unsupported=_NO_BATCH)
    found = set()
    for length in lengths:
        rounded = (_with_rows(host, batched, -(-length // step) * step) for step in (2**power for power in range(9)))
        case = next((each for each in rounded if is_within_limits(each, host)), None)
        found |= {case.shapes[batched[0]][0]} if case and case.size <= largest else set()
    return replace(host, options={"invariant": "batch", "batched": batched, "batches": tuple(sorted(found))})


def _candidates(case: Case) -> Iterator[tuple[int, ...]]:
    """Operands whose first axes are of one length. A weight may have that length by chance, and comes later."""
    leading = [shape[0] if shape else 0 for shape in case.argument_shapes]
    for length in filter(None, dict.fromkeys(leading)):
        alike = tuple(index for index, each in enumerate(leading) if each == length)
        yield from (alike[:count] for count in range(len(alike), 0, -1))


def _with_rows(case: Case, batched: Collection[int], count: int) -> Case:
    shapes = enumerate(case.argument_shapes)
    return with_shapes(case, tuple((count, *shape[1:]) if index in batched else shape for index, shape in shapes))


def _is_batch(case: Case, batched: Sequence[int]) -> bool:
    """Whether the oracle gives each row the same in other company."""
    count, oracle = case.shapes[batched[0]][0], case.op.oracle
    try:
        inputs = make_inputs(case)
        results = {name: each[0] for name, each in oracle.evaluate(case, inputs).items()}
        for rows in (np.full(count, count - 1), np.arange(count // 2 + 2) % count):
            chosen = [each[:, rows] if index in batched else each for index, each in enumerate(inputs)]
            others = oracle.evaluate(_with_rows(case, batched, len(rows)), chosen)
            pairs = list(shared_rows(results, {name: each[0] for name, each in others.items()}, rows, count))
            is_same = (
                np.allclose(one.astype(complex), other.astype(complex), equal_nan=True) for _, one, other in pairs
            )
            if not (pairs and all(is_same)):
                return False
    except OpgaugeError:
        return False
    return True
