"""A definition's reference and a solution, each as a function that takes the definition's inputs by name."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from opgauge_runner.probe.definitions.drawing import CARRIED, axis_lengths, drawn
from opgauge_runner.probe.functions import named_parameters

Parameters = Mapping[str, inspect.Parameter]
_PAIRED_CACHE = "paged_kv_cache"  # FlashInfer's functions take k_cache and v_cache as one argument


class Reference:
    """As the oracle, it refuses calls that the definition rules out, so that the search stays inside it."""

    def __init__(self, definition: Mapping[str, Any], function: Callable[..., Any]) -> None:
        self.definition, self.function = definition, function
        self.parameters = parameters = named_parameters(function) or {}
        inputs = list(definition["inputs"])
        # A reference may have a name of its own for an input.
        self.aliases = {
            own: name
            for own, name in zip(parameters, inputs)
            if own not in (*inputs, *definition["constants"], _PAIRED_CACHE)
            and name not in parameters
            and parameters[own].default is inspect.Parameter.empty
        }
        known = {self.aliases.get(name, name): each for name, each in parameters.items()}
        self.defaults = {name: each.default for name, each in known.items() if each.default is not each.empty}
        self.required = known.keys() - self.defaults.keys()
        self.extras = [name for name in known if name not in inputs and name != _PAIRED_CACHE]
        self._allowed: set[str] | None = None
        self._carried = {
            name: CARRIED[spec["dtype"]][1] for name, spec in definition["inputs"].items() if spec["dtype"] in CARRIED
        }
        self._weights = {name: drawn(definition, name, definition["constants"]) for name in definition["fixed"]}
        self._fixed = cache(self._fixed_inputs)

    def __call__(self, **given: Any) -> Any:
        is_oracle = torch.get_default_dtype() == torch.float64
        if is_oracle and self._allowed is not None and (faults := self._faults(given) - self._allowed):
            raise ValueError(f"the definition asks for {min(faults)}")
        return self.outputs_of(self.call(self.function, self.parameters, self.completed(given, wide=is_oracle)))

    def allow_faults_of(self, given: Mapping[str, Any]) -> None:
        """Definitions are not always true of their own builders' calls."""
        self._allowed = self._faults(given)

    def _faults(self, given: Mapping[str, Any]) -> set[str]:
        definition, lengths = self.definition, self.lengths_in(given)
        found = {f"{name}={each}" for name, each in definition["constants"].items() if given.get(name, each) != each}
        for name, spec in definition["inputs"].items():
            if isinstance(value := given.get(name), torch.Tensor) and spec["shape"] is not None:
                found |= {f"{len(spec['shape'])} axes in {name}"} if value.ndim != len(spec["shape"]) else set()
                pairs = zip(spec["shape"], value.shape)
                found |= {f"the length {axis} in {name}" for axis, length in pairs if lengths[axis] != length}
                if value.dtype == (torch.int32 if spec["dtype"] == "int64" else torch.int64):
                    found.add(f"{name} in {spec['dtype']}")
        for constraint in definition["constraints"]:
            with contextlib.suppress(NameError, SyntaxError):  # it is of an input that is left out, or is prose
                found |= set() if eval(constraint, {**lengths, **given}) else {constraint}
        return found

    def lengths_in(self, given: Mapping[str, Any]) -> dict[str, int]:
        lengths = dict(self.definition["constants"])
        for name, spec in self.definition["inputs"].items():
            lengths = dict(zip(spec["shape"] or (), getattr(given.get(name), "shape", ()))) | lengths
        return lengths

    def _fixed_inputs(self, device: torch.device, wide: bool) -> dict[str, Any]:
        found = {name: each.to(device) for name, each in self._weights.items()}
        is_widened = {name: wide and each.is_floating_point() and each.itemsize > 1 for name, each in found.items()}
        return {name: each.double() if is_widened[name] else each for name, each in found.items()}

    def completed(self, given: dict[str, Any], *, wide: bool = False) -> dict[str, Any]:
        """With the weights that no case carries, and in the dtypes that none can."""
        if self.definition["fixed"]:
            given |= self._fixed(_device_of(given), wide)
        for name in self._carried.keys() & given.keys():
            given[name] = given[name].view(getattr(torch, self._carried[name]))
        if "k_cache" in given and _PAIRED_CACHE not in given:
            given[_PAIRED_CACHE] = given["k_cache"], given.get("v_cache")
        return given

    def call(self, function: Callable[..., Any], parameters: Parameters, given: Mapping[str, Any]) -> Any:
        """By position as far as that goes, which a compiled extension needs."""
        positional, keywords, has_gap = [], {}, False
        for own, parameter in parameters.items():
            name = self.aliases.get(own, own)
            if name not in given and parameter.default is not parameter.empty:
                has_gap = True
            elif has_gap or parameter.kind is parameter.KEYWORD_ONLY:
                keywords[own] = given.get(name, self.defaults.get(name))
            else:
                positional.append(given.get(name, self.defaults.get(name)))
        return function(*positional, **keywords)

    def outputs_of(self, result: Any) -> Any:
        if isinstance(result, dict):
            result = [result[name] for name in self.definition["outputs"] if name in result]
        return result[0] if isinstance(result, (tuple, list)) and len(result) == 1 else result


class Solution:
    """It may have the reference's parameters or the definition's inputs, and may take its outputs after them."""

    def __init__(self, reference: Reference, function: Callable[..., Any]) -> None:
        self._reference, self._function = reference, function
        definition, own = reference.definition, named_parameters(function) or reference.parameters
        inputs = list(definition["inputs"])
        outputs = [name for name in definition["outputs"] if name not in inputs]
        required = [name for name, each in own.items() if each.default is each.empty]
        if not {*required} <= {*inputs, *outputs, *reference.parameters}:
            names = inputs + outputs * (len(required) == len(inputs + outputs))
            if len(required) > len(names):
                raise TypeError(f"it takes {', '.join(own)}, and the definition's inputs are {', '.join(inputs)}")
            own = {name: each.replace(kind=each.POSITIONAL_ONLY) for name, each in zip(names, own.values())}
            required = list(own)
        self._parameters, self._destinations = own, [name for name in outputs if name in required]
        taken = {reference.aliases.get(name, name) for name in own}
        self._lacking = [name for name in reference.defaults if name in inputs and name not in taken]
        self._count = 0  # of the reference's outputs, which may be fewer than the definition lists

    def __call__(self, **given: Any) -> Any:
        reference, given = self._reference, self._reference.completed(given)
        for name in self._lacking:
            if given.get(name, reference.defaults[name]) is not reference.defaults[name] and type(given[name]) is bool:
                raise NotImplementedError(f"it takes no {name}")
        if self._destinations:
            given |= self._empty_outputs(given, self._destinations)
        result = reference.call(self._function, self._parameters, given)
        if result is not None and not self._destinations:
            return reference.outputs_of(result)
        if not self._count:
            copies = {name: each.clone() if isinstance(each, torch.Tensor) else each for name, each in given.items()}
            expected = reference.call(reference.function, reference.parameters, copies)
            self._count = len(expected) if isinstance(expected, (tuple, list, dict)) else 1
        places = {name: name for name in self._destinations}
        places = {**reference.definition["in_place"], **places}
        found = [given[places[name]] for name in reference.definition["outputs"] if name in places]
        return reference.outputs_of(found[: self._count])

    def _empty_outputs(self, given: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        definition = self._reference.definition
        lengths = axis_lengths(definition, self._reference.lengths_in(given))
        return {
            name: torch.empty(
                [lengths[axis] for axis in spec["shape"] or ()],
                dtype=getattr(torch, CARRIED.get(spec["dtype"], [spec["dtype"]])[-1]),
                device=_device_of(given),
            )
            for name, spec in definition["outputs"].items()
            if name in names
        }


def _device_of(given: Mapping[str, Any]) -> torch.device:
    return next(each.device for each in given.values() if isinstance(each, torch.Tensor))
