"""The ops that a kernel with an oracle of its user's stands for: one for its `shapes`, or one for each example."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import xxhash

from opgauge import dtypes, units
from opgauge.calls.call import Argument, Keywords, ModuleSetup, Shapes
from opgauge.cases.case import GIVEN, make_case
from opgauge.cases.forms import FORM_CLASSES
from opgauge.cases.op import Domain, Op, Space
from opgauge.catalogue.definition import Input, Setting
from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.numerics.formats import is_inexact
from opgauge.suite.hosts import small_shapes
from opgauge.suite.model import InputEntry, Suite
from opgauge.suite.op_plan import ORDINARY_CLASSES
from opgauge_runner.cache import key_of
from opgauge_runner.oracles.asking import OracleProbe
from opgauge_runner.oracles.builders import ROW, builder_of
from opgauge_runner.oracles.flags import EVAL, flags_of, with_argument
from opgauge_runner.oracles.functions import Baseline, FunctionOracle, NumpyReference
from opgauge_runner.oracles.roles import example_inputs, leading_dtype, listed_input, state_input
from opgauge_runner.oracles.several_answers import Distribution, Validator
from opgauge_runner.oracles.signatures import kernel_signature, kernel_space, listed_family, operand_names, positional
from opgauge_runner.oracles.survey import Habits, survey
from opgauge_runner.probe import messages

_MOST_LABEL = 80
_MOST_KEPT = 16  # sets of examples, and of a module's states
_SURVEYED = 2**14  # elements
_UNMARKED = "{} went unchecked, as the example sets requires_grad only elsewhere"
_UNVARIED = "the baseline's {} stayed constant as built, since the kernel's module has no such parameter"


class OwnOps:
    def __init__(self, name: str, suite: Suite, probe: OracleProbe) -> None:
        self._name, self._suite, self._probe = name, suite, probe
        self._kernel = kernel = suite.kernels[name]
        self.function: FunctionOracle | None = None
        if kernel.baseline or kernel.reference:
            self.function = (Baseline if kernel.baseline else NumpyReference)(
                probe, str(kernel.baseline or kernel.reference)
            )
        self.entered: set[tuple[str, int]] = set()
        self._inspect = lru_cache(_MOST_KEPT)(self._inspected)
        self._examples = lru_cache(_MOST_KEPT)(self._read_examples)
        self._constants = lru_cache(_MOST_KEPT)(self._read_constants)
        self._builder = builder_of(kernel, probe)
        init = self._examples(())[0].init if kernel.test and kernel.init is None else kernel.init
        self._facts = self._inspect(None if init is None else tuple(init.items()))

    def ops(self) -> list[Op]:
        """Raises OpgaugeError where the oracle takes none of the calls."""
        found, errors = [], []
        for settings, ordinal in self._listed():
            bare = self._bare(settings, ordinal)
            try:
                found.append(self._finished(bare, ordinal, self._habits(bare, thorough=True)))
            except OpgaugeError as error:
                errors.append(error)  # its own cases will say so
                found.append(self._finished(bare, ordinal, Habits()))
        if len(errors) == len(found):
            raise errors[0]
        return found

    def _listed(self) -> Iterator[tuple[Keywords, int]]:
        """The settings of each listed call, and which example it is under them."""
        if self._builder is None:
            yield {}, 0
            return
        for name in [name for name in self._kernel.sizes if "." not in name and name not in self._builder.parameters]:
            problem = (
                unknown_name("keyword", name, self._builder.parameters) if self._builder.parameters else "it takes none"
            )
            raise OpgaugeError(f"'sizes' names {name!r}, which is no keyword of {self._kernel.examples}: {problem}")
        for listed, sizes in product(self._builder.listed(), self._kernel.listed_sizes(self._builder.parameters)):
            # Listed sizes stand in place of a test's other rows.
            if not (listed and sizes):
                usual = self._builder.defaults(listed)
                settings = {**listed, **{name: value for name, value in sizes.items() if usual.get(name) != value}}
                yield from ((settings, ordinal) for ordinal in range(len(self._examples(tuple(settings.items())))))

    def _inspected(self, init: tuple[tuple[str, Any], ...] | None) -> messages.Inspection:
        if self.function is None:
            facts = self._probe.side.kernels.get(self._name)
            return messages.Inspection(
                None, facts.parameters if facts else (), {}, {}, init is not None, init is not None
            )
        request = messages.Inspect(
            self.function.path, None if init is None else dict(init), builds=not self.function.in_numpy
        )
        return self._probe.inspect(self.function.what, request)

    def _read_examples(self, keywords: tuple[tuple[str, Any], ...]) -> list[messages.Example]:
        assert self._builder is not None
        return self._builder.read(dict(keywords), () if self._kernel.test else self._facts.parameters)

    def _bare(self, settings: Keywords, ordinal: int) -> Op:
        """Before anything is known of what its oracle does."""
        kernel = self._kernel
        built = {name: value for name, value in settings.items() if self._builder and name in self._builder.parameters}
        usual = self._example(built, ordinal).init if kernel.test and kernel.init is None else kernel.init
        init = {
            name: value if kernel.test and name in built else settings.get(name, value)
            for name, value in (usual or {}).items()
        }
        facts = self._inspect(tuple(init.items())) if init else self._facts
        op, values = self._from_example(built, ordinal) if self._builder else (self._from_shapes(), {})
        assert op.signature is not None
        state = facts.state if kernel.share_parameters else {}
        trained = [name for name in state if name not in facts.buffers]
        inputs = [
            *op.inputs,
            *(
                state_input(name, each.as_array(), is_trained=name in trained and name not in facts.frozen)
                for name, each in state.items()
            ),
        ]
        shares = kernel.share_parameters and kernel.baseline is not None
        built_with = tuple(init.items()) if facts.is_built else None
        own = self._constants(built_with) if facts.constants and not shares else []
        alike = {name: each for name, each in facts.constants.items() if each in own}
        module = ModuleSetup(
            init if facts.is_built else None,
            tuple(trained) if shares else None,
            facts.buffers if shares else (),
            in_eval=bool(settings.get(EVAL)),
            constants=tuple(sorted(set(alike.values()))),
        )
        signature = op.signature._replace(module=module if facts.is_module else None)
        if not shares and (unvaried := [name for name in facts.constants if name not in alike]):
            op = replace(op, unchecked=(*op.unchecked, _UNVARIED.format(units.listed(unvaried))))
        op = replace(
            op, inputs=tuple(inputs), signature=signature, settings=settings, space=self._space(op, values, built, init)
        )
        for name in settings.keys() - built.keys() - init.keys() - {EVAL}:
            op = with_argument(op, name, settings[name])
        return op

    def _read_constants(self, init: tuple[tuple[str, Any], ...] | None) -> list[tuple[int, float]]:
        """Those of the kernel's own module, under whatever names."""
        request = messages.Inspect(self._kernel.call, None if init is None else dict(init), builds=True)
        # In a probe apart, since the oracle's never imports a kernel. If it fails, its own cases will say so.
        with suppress(OpgaugeError), closing(OracleProbe(self._probe.side)) as probe:
            return list(probe.inspect(self._name, request).constants.values())
        return []

    def _op(
        self, inputs: Sequence[Input], arguments: Sequence[Argument], listed: Sequence[Shapes], kinds: Sequence[str]
    ) -> Op:
        defaults, *variants = self._kernel.keywords or [{}]
        signature = kernel_signature(
            self._kernel, arguments, [role.name for role in inputs], self._probe.side.kernels.get(self._name)
        )
        family = listed_family(listed)
        oracle = self.function or Validator(self._probe, str(self._kernel.validate), None)
        return Op(
            self._name,
            oracle,
            family,
            tuple(inputs),
            tuple(kinds),
            Domain(),
            defaults,
            variants,
            signature=signature,
            listed=tuple(listed),
        )

    def _from_shapes(self) -> Op:
        kernel, listed = self._kernel, list(self._kernel.listed_shapes())
        names = operand_names(self._facts.parameters, len(listed[0]))
        entries = kernel.inputs or [InputEntry()] * len(names)
        inputs = [listed_input(name, entry, self._probe) for name, entry in zip(names, entries, strict=True)]
        # A float64 oracle is no more precise than a float64 kernel, which few people write outside NumPy.
        usual = [each for each in dtypes.FLOATS if each != "float64" or self._suite.framework == "numpy"]
        named = kernel.dtypes or [each for each in self._suite.dtypes or () if is_inexact(each)]
        return self._op(inputs, positional(names), listed, named or usual)

    def _example(self, keywords: Keywords, ordinal: int) -> messages.Example:
        examples = self._examples(tuple(keywords.items()))
        return examples[min(ordinal, len(examples) - 1)]

    def _from_example(self, keywords: Keywords, ordinal: int) -> tuple[Op, Keywords]:
        """And its plain arguments."""
        kernel, examples = self._kernel, self._examples(tuple(keywords.items()))
        example = self._example(keywords, ordinal)
        leading, *given = (leading_dtype(each, is_module=self._facts.is_module) for each in (example, *examples))
        # Generated kernels are known to lean on the sign and range of the example's data.
        inputs = example_inputs(
            example,
            leading,
            keeps_form=lambda number, form: (
                not kernel.input_classes and (number > 0 or form == "probabilities" or not kernel.untrusted)
            ),
        )
        unused = Input(
            "int64",
            draw=lambda rng, shape, shapes: np.zeros(()),
            constant=True,
            name="unused",
            example=np.zeros((), int),
        )
        inputs = inputs or [unused]  # a case needs an operand
        others = [each for each in self._suite.dtypes or () if each in dtypes.FLOATS and each not in given]
        kinds = (kernel.dtypes or [leading, *others]) if leading in dtypes.FLOATS else [leading]
        op = self._op(
            inputs, example.arguments, [tuple(each.data.shape for each in example.tensors.values()) or ((),)], kinds
        )
        # Examples that differ only in their arrays' values need ids of their own.
        alike = sum(_kind_of(each) == _kind_of(example) for each in examples[: ordinal + 1])
        label = ",".join(filter(None, [_label(example), f"example={alike}" * (alike > 1)]))
        free = [role for role in inputs if not role.draw]
        classes = None if any(not role.form for role in free) else (*FORM_CLASSES, "equal") if free else ("normal",)
        unmarked = [f"grad {role.name}" for role in free if role.constant]
        unchecked = (_UNMARKED.format(units.listed(unmarked)),) if unmarked else ()
        return replace(op, label=label, domain=Domain(classes=classes), unchecked=unchecked), example.values

    def _space(self, op: Op, values: Keywords, built: Keywords, init: Keywords) -> Space | None:
        space = kernel_space(self._kernel, self._suite)
        if space is None:
            return None
        assert op.signature is not None
        facts, own = self._facts, {**self._builder.defaults(built), **built} if self._builder else {}
        flags = flags_of(op, facts, values, own, self._builder.choices if self._builder else {})
        lengths = {
            name: each
            for name, each in {**op.keywords, **values, **init}.items()
            if type(each) in (int, tuple) and name not in own
        }
        return space._replace(
            sizes={name: each for name, each in own.items() if type(each) is int and name not in flags and name != ROW},
            lengths=lengths,
            flags=flags,
        )

    def _habits(self, op: Op, *, thorough: bool) -> Habits:
        if self.function is None:
            self._probe.inspect(f"the validator {self._kernel.validate}", messages.Inspect(str(self._kernel.validate)))
            return Habits()
        errors = []
        for shapes in sorted(op.listed, key=lambda each: sum(map(math.prod, each)))[:3]:
            small = small_shapes(op, op.dtypes[0], shapes, _SURVEYED)
            is_given = small == shapes and all(role.example is not None for role in op.arguments)
            cases = [
                make_case(op, op.dtypes[0], Setting(small, each), GIVEN if is_given else "normal")
                for each in [{}, *op.variants]
            ]
            try:
                habits = survey(self.function, cases, thorough=thorough and not self._kernel.validate)
            except OpgaugeError as error:
                errors.append(error)
                continue
            self.entered |= habits.entered
            return replace(habits, random=habits.random or self._kernel.random)
        raise errors[0]

    def _finished(self, bare: Op, ordinal: int, habits: Habits) -> Op:
        kernel, oracle, domain = self._kernel, bare.oracle, bare.domain._replace(roots=habits.roots)
        assert bare.signature is not None
        if kernel.validate:
            oracle = Validator(
                self._probe, kernel.validate, self.function if isinstance(self.function, Baseline) else None
            )
        elif habits.random and isinstance(self.function, Baseline):
            oracle = Distribution(self.function)
        else:
            oracle = copy(oracle)
        if not oracle.has_values and kernel.input_classes is None:
            domain = domain._replace(classes=ORDINARY_CLASSES + ("ties",) * bool(kernel.validate), patterns=())
        signature = habits.signature(bare.signature)._replace(random=isinstance(oracle, Distribution))
        side = self._probe.side
        paths = (kernel.baseline, kernel.reference, kernel.validate)
        oracle.key = key_of(
            paths,
            signature,
            side.prepared.environment.folder,
            side.suite.device,
            habits.digests,
            self._probe.loaded_code(),
        )
        oracle.is_flat = habits.flat
        no_gradient = "a validator judges outputs alone" if kernel.validate else habits.no_gradient
        family = bare.family
        if habits.elementwise:
            family = replace(family, elementwise=True, terms=lambda shapes, keywords: 1)
        return replace(
            bare, oracle=oracle, family=family, domain=domain, signature=signature, no_gradient=no_gradient,
            has_gradient=habits.has_floats and not no_gradient, adjust=partial(self._adjusted, bare, ordinal, habits),
        )  # fmt: skip

    def _adjusted(self, op: Op, ordinal: int, habits: Habits, settings: Keywords) -> Op:
        assert op.space is not None
        usual = {**(self._builder.defaults(op.settings) if self._builder else {}), **(self._kernel.init or {})}
        merged = {name: value for name, value in {**op.settings, **settings}.items() if usual.get(name, ...) != value}
        bare = self._bare(dict(sorted(merged.items())), ordinal)
        if merged.get(EVAL):  # running statistics are zeros and ones only until the module has been trained
            trained = [
                state_input(role.name, role.example, is_trained=False, has_noise=True)
                if at in habits.written and role.is_state and role.example is not None and role.dtype is None
                else role
                for at, role in enumerate(bare.inputs)
            ]
            bare = replace(bare, inputs=tuple(trained))
        # Another size changes no habit. Another flag may.
        is_alike = merged.keys() <= {*op.space.sizes, *op.space.lengths} and len(bare.inputs) == len(op.inputs)
        return self._finished(bare, ordinal, habits if is_alike else self._habits(bare, thorough=False))


def _label(example: messages.Example) -> str:
    label = ",".join(filter(None, (each.label for each in example.arguments))).replace("/", "|")
    return (
        label if len(label) <= _MOST_LABEL else f"{label[: _MOST_LABEL - 9]}~{xxhash.xxh32_hexdigest(label.encode())}"
    )


def _kind_of(example: messages.Example) -> object:
    return (
        _label(example),
        leading_dtype(example, is_module=False),
        [each.data.shape for each in example.tensors.values()],
    )
