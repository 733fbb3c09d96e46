"""Which layers mean the same in every version of a model, so that their tensors can be held to one oracle."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.layer_names import ROOT
from opgauge.numerics.formats import precision
from opgauge.records import Score
from opgauge.scoring.faults import faulty
from opgauge.verdicts.blame import Checks, gross_share, is_gross
from opgauge_runner.probe.messages import Message

_MOST_TRIALS = 4
_HEALED = 16  # times smaller than the errors that it replaces


class Edge(NamedTuple):
    """One tensor that a layer took or gave while the model ran by itself."""

    kind: str
    shape: list[int]
    dtype: str
    sample: list[float]


class Layer(NamedTuple):
    kind: str  # its class
    calls: int
    callers: list[str]
    slots: dict[str, Edge]
    aliases: list[str]
    writes: list[str]  # the inputs that it changes in place
    differentiable: bool

    def edges(self, kind: str) -> dict[str, Edge]:
        return {key: edge for key, edge in self.slots.items() if edge.kind == kind}


Survey = Mapping[str, Layer]  # in order of their first calls


def read_survey(reply: Message) -> Survey:
    def layer(slots: dict[str, Any], **rest: Any) -> Layer:
        return Layer(slots={key: Edge(*each) for key, each in slots.items()}, **rest)

    return {name: layer(**each) for name, each in reply["layers"].items()}


def matched_layers(surveys: Sequence[Survey]) -> list[str]:
    """In the order of the first survey. The model itself always matches."""
    first, *others = surveys
    return [name for name in first if name == ROOT or all(_alike(first[name], each.get(name)) for each in others)]


def _alike(one: Layer, other: Layer | None) -> bool:
    if other is None or (one.calls, one.aliases) != (other.calls, other.aliases):
        return False
    outputs = [each.edges("output").keys() for each in (one, other)]
    if any(outputs) and not outputs[0] & outputs[1]:
        return False
    common = one.slots.keys() & other.slots.keys()
    return all(math.prod(one.slots[key].shape) == math.prod(other.slots[key].shape) for key in common)


def matched_callers(layer: str, survey: Survey, matched: Collection[str]) -> set[str]:
    """The nearest matched layers around its calls."""
    found, pending, seen = set(), list(survey[layer].callers), {layer}
    while pending:
        caller = pending.pop()
        if caller in matched:
            found.add(caller)
        elif caller not in seen:
            seen.add(caller)
            pending += survey[caller].callers
    return found or {ROOT}


def narrowest_dtypes(surveys: Sequence[Survey]) -> dict[str, str]:
    """Where the versions pass a tensor in different float dtypes."""
    found: dict[str, set[str]] = {}
    for key, edge in (item for survey in surveys for layer in survey.values() for item in layer.slots.items()):
        if edge.dtype in dtypes.FLOATS:
            found.setdefault(key, set()).add(edge.dtype)
    return {key: max(names, key=lambda name: precision(name).eps) for key, names in found.items() if len(names) > 1}


def take_other_inputs(one: Survey, other: Survey) -> bool:
    given = [survey[ROOT].edges("input") for survey in (one, other)]
    return any(given[0][key].shape != given[1][key].shape for key in given[0].keys() & given[1].keys())


def wrong_result(survey: Survey, right: Survey) -> Score | None:
    """What the model itself returns must keep its form."""
    outputs = survey[ROOT].edges("output")
    for key, wanted in right[ROOT].edges("output").items():
        name, got = f"the model's {key.partition(' ')[2].removesuffix(' 0')}", outputs.get(key)
        if got is None:
            return faulty("shape", f"{name} is missing")
        if got.shape != wanted.shape:
            return faulty("shape", f"{name} has the shape {got.shape}, expected {wanted.shape}")
        if got.dtype != wanted.dtype:
            return faulty("dtype", f"{name} has the dtype {got.dtype}, expected {wanted.dtype}")
    return None


def differ_grossly(surveys: Sequence[Survey], layers: Iterable[str], dtype: str) -> bool:
    """A cheap sign, from the samples, that some layer computes another function."""
    for name in layers:
        for one, other in combinations((survey[name].slots for survey in surveys), 2):
            for key in one.keys() & other.keys():
                a, b = np.array(one[key].sample), np.array(other[key].sample)
                if a.shape == b.shape and np.linalg.norm(a - b) > gross_share(dtype) * np.linalg.norm(b):
                    return True
    return False


class Rematch(NamedTuple):
    moved: set[str]  # layers whose edges no longer mean what the oracle's do, though their parent is right
    overwriters: dict[str, str]  # a layer that newly writes to its input, and the caller that this makes wrong


def rematch(
    survey: Survey,
    right: Survey,
    matched: Collection[str],
    dtype: str,
    replay: Callable[[Collection[str]], Mapping[str, Checks]],
) -> Rematch:
    """Tells code that moved across an edge, such as a scale folded into a weight, from a fault.

    Moved code makes two errors that cancel: they vanish when the edges between them are left alone.
    `replay` gives the errors with only these layers' edges replaced.
    """

    def gross_checks(layers: Collection[str]) -> list[tuple[str, str, float]]:
        checks = ((layer, what, each) for layer, own in replay(layers).items() for what, each in own.items())
        return [(layer, what, each.relative) for layer, what, each in checks if is_gross(each, dtype)]

    def handed_wrong(checks: Iterable[tuple[str, str, float]], layers: Collection[str]) -> set[str]:
        names = ((layer, what.partition(" of ")[2]) for layer, what, _ in checks if " of " in what)
        return {child for layer, name in names for child in (f"{layer}.{name}", name) if child in layers}

    gross = gross_checks(matched)
    wrong = {layer for layer, _, _ in gross}
    dropped = handed_wrong(gross, matched)
    parents = {caller for layer in (wrong | dropped) - {ROOT} for caller in matched_callers(layer, survey, matched)}
    dropped |= wrong - parents - {ROOT}
    remaining = gross
    for trial in range(_MOST_TRIALS if len(gross) > 1 else 0):
        kept = {*matched} - dropped
        remaining = gross_checks(kept)
        if trial + 1 < _MOST_TRIALS and (more := handed_wrong(remaining, kept)):
            dropped |= more
        else:
            break

    kept, moved = {*matched} - dropped, set()
    rebuilt = {
        each for one in (survey, right) for name in one.keys() - matched for each in matched_callers(name, one, matched)
    }
    for parent in {caller for layer in dropped for caller in matched_callers(layer, survey, kept)}:
        group = {layer for layer in dropped if parent in matched_callers(layer, survey, kept)}
        before = [size for layer, _, size in gross if layer in group or layer == parent]
        after = max((size for layer, _, size in remaining if layer == parent), default=0)
        if len(before) > 1 and (after * _HEALED < min(before) or (parent in rebuilt and parent in wrong)):
            moved |= group
    overwriters = {
        layer: caller
        for layer in {*matched} - moved - {ROOT}
        if {*survey[layer].writes} - {*right[layer].writes}
        for caller in matched_callers(layer, survey, matched) & wrong
        if not any(caller in matched_callers(each, survey, kept) for each in moved)
    }
    return Rematch(moved, overwriters)
