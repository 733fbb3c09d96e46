"""A definition's calls: those of its workloads, and others at any lengths of its variable axes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from opgauge_runner.probe.definitions.drawing import CARRIED, axis_lengths, drawn, formulas_of, usual_length
from opgauge_runner.probe.definitions.functions import Reference
from opgauge_runner.probe.functions import describe_error

Values = dict[str, Any]


class DefinedCalls:
    def __init__(self, reference: Reference, builder: Callable[..., Any] | None, notes: str) -> None:
        """`notes` is a file for what the report is to say."""
        self._reference, self._definition, self._notes = reference, reference.definition, Path(notes)
        self._builder, self._draws_all = builder, False
        workloads = self._definition["workloads"]
        self._first = self._of_workload(workloads[0]) if workloads else self._first_that_runs()
        reference.allow_faults_of(self._first)
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=each) for name, each in self._keywords
        ]
        self.__signature__ = inspect.Signature(keywords)

    def _first_that_runs(self) -> Values:
        """The builder's call, or else a drawn one: without the arrays that may be optional, or else with them."""
        errors = []
        for way in dict.fromkeys([(self._builder, False), (None, False), (None, True)]):
            self._builder, self._draws_all = way
            vars(self).pop("_defaults", None)
            try:
                values = self._values(self._defaults, {})
                self._reference(
                    **tree_map_only(torch.Tensor, lambda each: each.to(self._definition["device"], copy=True), values)
                )
            except Exception as error:
                errors.append((self._builder, error))
                continue
            if errors and errors[0][0]:
                with self._notes.open("a", encoding="utf-8") as file:
                    file.write(
                        f"opgauge drew the inputs, since the builder's call ended in {describe_error(errors[0][1])}.\n"
                    )
            return values
        if errors[0][0] is None:
            raise errors[0][1]
        built, drawn_error = (describe_error(error) for _, error in errors[:2])
        raise ValueError(f"the builder's call ended in {built}, and that with drawn inputs in {drawn_error}")

    @cached_property
    def _defaults(self) -> dict[str, int]:
        """Of the axes that are free to move."""
        definition = self._definition
        carried = [spec for name, spec in definition["inputs"].items() if name not in definition["fixed"]]
        used = {axis for spec in carried for axis in spec["shape"] or ()} - {"one"}
        free = [name for name, axis in definition["axes"].items() if axis["type"] == "var"]
        derived = formulas_of(definition, free)
        found = {name: usual_length(name) for name in free if name not in derived}
        listed = inspect.signature(self._builder).parameters if self._builder else {}
        if not listed or any(each.kind is each.VAR_KEYWORD for each in listed.values()):
            return {name: each for name, each in found.items() if name in used or name in " ".join(derived.values())}
        # By its convention, a builder's default of 0 marks an axis that it derives.
        own = {
            name: usual_length(name) if each.default is each.empty else each.default for name, each in listed.items()
        }
        fixed = {*definition["constants"], *definition["axes"].keys() - free, "seed", "one", "workspace_size"}
        return {name: each for name, each in own.items() if type(each) is int and each and name not in fixed}

    @property
    def _keywords(self) -> list[tuple[str, Any]]:
        usual = {**self._reference.defaults, **self._first}
        flags = {name: usual[name] for name in self._definition["inputs"] if type(usual.get(name)) is bool}
        return [*{**self._defaults, **flags}.items()]

    def __call__(self, **settings: Any) -> Iterator[tuple[tuple[()], Values]]:
        flags = {name: value for name, value in settings.items() if name not in self._defaults}
        workloads = self._definition["workloads"]
        if workloads and len(flags) == len(settings):
            yield from (((), self._of_workload(each) | flags) for each in workloads)
            return
        given = workloads[0]["inputs"] if workloads else {}
        scalars = {name: each["value"] for name, each in given.items() if each["type"] == "scalar"}
        yield (
            (),
            self._values({name: settings.get(name, each) for name, each in self._defaults.items()}, scalars | flags),
        )

    def _of_workload(self, workload: Mapping[str, Any]) -> Values:
        given, lengths = {}, axis_lengths(self._definition, workload["axes"])
        for name, source in workload["inputs"].items():
            if source["type"] == "scalar":
                given[name] = source["value"]
            elif source["type"] == "safetensors":
                from safetensors import safe_open

                with safe_open(source["path"], "pt") as file:
                    given[name] = file.get_tensor(source["tensor_key"])
                spec = self._definition["inputs"][name]
                if not _fits(given[name], spec, lengths):
                    wanted = f"{spec['dtype']} {[lengths[axis] for axis in spec['shape'] or ()]}"
                    found = f"{given[name].dtype} {list(given[name].shape)}"
                    raise ValueError(f"{name} should be {wanted}, and is {found} in {source['path']}")
            else:
                given[name] = None
        return self._completed(given, lengths)

    def _values(self, axes: Mapping[str, int], given: Values) -> Values:
        if self._builder is None:
            return self._completed(given, axis_lengths(self._definition, axes))
        listed = inspect.signature(self._builder).parameters
        settings = {**self._definition["constants"], **axes, "device": self._definition["device"]}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in listed.values())
        built = self._builder(**{name: each for name, each in settings.items() if name in listed or takes_any})
        return self._completed(self._by_input(built) | given, axis_lengths(self._definition, axes), was_built=True)

    def _by_input(self, built: Values) -> Values:
        """A builder names its values as FlashInfer's own function does, and may part them into `plan` and `run`."""
        definition, inputs = self._definition, self._definition["inputs"]
        built = {**built["plan"], **built["run"]} if built.keys() == {"plan", "run"} else built
        wanted = {name.lower(): name for name in [*self._reference.extras, *inputs]}
        found = {wanted[key.lower()]: each for key, each in built.items() if key.lower() in wanted}
        rest = [
            (key, leaf)
            for key, each in built.items()
            if key.lower() not in wanted and key != "out"
            for leaf in (each if isinstance(each, (tuple, list)) else [each])
            if isinstance(leaf, torch.Tensor)
        ]
        for by_name in (True, False):
            for name, spec in inputs.items():
                fitting = (
                    at
                    for at, (key, each) in enumerate(rest)
                    if name not in found
                    and _fits(each, spec, definition["constants"])
                    and (key.endswith(name) or name.endswith(key) if by_name else not spec["optional"])
                )
                if (at := next(fitting, None)) is not None:
                    found[name] = rest.pop(at)[1]
        return found

    def _completed(self, given: Values, lengths: Mapping[str, int], *, was_built: bool = False) -> Values:
        """What is optional is left out, where the reference can do without it."""
        definition, reference, values = self._definition, self._reference, {}
        for name, spec in definition["inputs"].items():
            is_known = spec["dtype"] != "unknown" or "ind" in name or self._draws_all
            is_owed = name in reference.required and (spec["shape"] is None or (is_known and not was_built))
            has_default = name in reference.defaults and spec["shape"] is None and name not in lengths
            is_asked = name in given and not was_built
            if name in definition["fixed"]:
                continue
            if given.get(name) is not None:
                values[name] = given[name]
            elif is_asked or is_owed or not (spec["optional"] or has_default):
                values[name] = drawn(definition, name, lengths)
            if name in values and spec["dtype"] in CARRIED:
                values[name] = values[name].view(getattr(torch, CARRIED[spec["dtype"]][0]))
        extras = {**definition["constants"], **given}
        return values | {name: extras[name] for name in reference.extras if extras.get(name) is not None}


def _fits(value: torch.Tensor, spec: Mapping[str, Any], lengths: Mapping[str, int]) -> bool:
    kinds = [f"torch.{each}" for each in CARRIED.get(spec["dtype"], [spec["dtype"]])]
    if spec["shape"] is None or len(spec["shape"]) != value.ndim:
        return False
    has_shape = all(lengths.get(axis, length) == length for axis, length in zip(spec["shape"], value.shape))
    return has_shape and (spec["dtype"] == "unknown" or str(value.dtype) in kinds)
