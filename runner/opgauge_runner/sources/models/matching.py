"""Which layers mean the same in every version of a model, so that their tensors can be held to one oracle."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.layer_names import ROOT
from opgauge.numerics.formats import narrowest
from opgauge.records import Score
from opgauge.scoring.faults import faulty
from opgauge_runner.probe.model_messages import FREE_OUTPUT, LayerResult, SurveyedLayer
from opgauge_runner.sources.models.layer_errors import LayerErrors, other_function

_MOST_TRIALS = 4
_HEALED = 16  # times smaller than the errors that it replaces

Layers = Mapping[str, SurveyedLayer]  # of one survey, in order of their first calls


def matched_layers(surveys: Sequence[Layers]) -> list[str]:
    """In the order of the first survey. The model itself always matches."""
    first, *others = surveys
    return [name for name in first if name == ROOT or all(_alike(first[name], each.get(name)) for each in others)]


def _alike(one: SurveyedLayer, other: SurveyedLayer | None) -> bool:
    if other is None or (one.calls, one.aliases) != (other.calls, other.aliases):
        return False
    outputs = [each.edges("output").keys() for each in (one, other)]
    if any(outputs) and not outputs[0] & outputs[1]:
        return False
    common = one.slots.keys() & other.slots.keys()
    return all(math.prod(one.slots[key].shape) == math.prod(other.slots[key].shape) for key in common)


def matched_callers(layer: str, survey: Layers, matched: Collection[str]) -> set[str]:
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


def narrowest_dtypes(surveys: Sequence[Layers]) -> dict[str, str]:
    """Where the versions pass a tensor in different float dtypes."""
    found: dict[str, set[str]] = {}
    for key, edge in (item for survey in surveys for layer in survey.values() for item in layer.slots.items()):
        if edge.dtype in dtypes.FLOATS:
            found.setdefault(key, set()).add(edge.dtype)
    return {key: str(narrowest(*names)) for key, names in found.items() if len(names) > 1}


def take_other_inputs(one: Layers, other: Layers) -> bool:
    given = [survey[ROOT].edges("input") for survey in (one, other)]
    return any(given[0][key].shape != given[1][key].shape for key in given[0].keys() & given[1].keys())


def wrong_result(survey: Layers, right: Layers) -> Score | None:
    """What the model itself returns must keep its form."""
    outputs = survey[ROOT].edges("output")
    for key, wanted in right[ROOT].edges("output").items():
        name, got = f"the model's {key.partition(' ')[2].removesuffix(' 0')}", outputs.get(key)
        if got is None:
            return faulty("shape", f"{name} is missing")
        if got.shape != wanted.shape:
            return faulty("shape", f"{name} has the shape {list(got.shape)}, expected {list(wanted.shape)}")
        if got.dtype != wanted.dtype:
            return faulty("dtype", f"{name} has the dtype {got.dtype}, expected {wanted.dtype}")
    return None


def differ_grossly(surveys: Sequence[Layers], layers: Iterable[str], dtype: str) -> bool:
    """A cheap sign, from the samples, that some layer computes another function."""
    for name in layers:
        for one, other in combinations((survey[name].slots for survey in surveys), 2):
            for key in one.keys() & other.keys():
                a, b = one[key].sample.data, other[key].sample.data
                if a.shape == b.shape and np.linalg.norm(a - b) > other_function(dtype) * np.linalg.norm(b):
                    return True
    return False


class Rematch(NamedTuple):
    moved: set[str]  # layers whose edges no longer mean what the oracle's do, though their parent is right
    overwriters: dict[str, str]  # a layer that newly writes to its input, and the caller that this makes wrong


def rematch(
    survey: Layers,
    right: Layers,
    matched: Collection[str],
    replay: Callable[[Collection[str]], Mapping[LayerResult, LayerErrors]],
) -> Rematch:
    """Tells code that moved across an edge, such as a scale folded into a weight, from a fault.

    Moved code makes two errors that cancel: they vanish when the edges between them are left alone.
    `replay` gives the errors with only these layers' edges replaced.
    """

    def gross_checks(layers: Collection[str]) -> list[tuple[str, str | None, float]]:
        found = ((result, each) for result, each in replay(layers).items() if result != FREE_OUTPUT)
        return [(result.layer, result.child, each.relative) for result, each in found if each.is_gross]

    def handed_wrong(checks: Iterable[tuple[str, str | None, float]], layers: Collection[str]) -> set[str]:
        return {child for _, child, _ in checks if child and child in layers}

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
