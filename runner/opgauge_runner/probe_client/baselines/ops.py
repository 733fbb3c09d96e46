"""The ops that a kernel with a baseline or a validator stands for: one for its `shapes`, or one for each example."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path

import numpy as np
import xxhash

from opgauge import dtypes
from opgauge.cases.case import CONTIGUOUS, GIVEN, Case
from opgauge.cases.inputs import make_inputs
from opgauge.cases.reference_values import evaluate
from opgauge.cases.tolerances import Sqnr
from opgauge.catalogue import families
from opgauge.catalogue.definition import Example, Input, Op, Setting, Shapes, Signature
from opgauge.dtypes import Array
from opgauge.errors import OpgaugeError
from opgauge.suite.generation import make_case
from opgauge.suite.kernel_ops import POOLED_OUTPUTS, RepositoryCode, own_op
from opgauge.suite.model import Kernel, Suite
from opgauge.suite.signatures import ORDINARY_CLASSES, with_state
from opgauge_runner.cache import key_of
from opgauge_runner.probe.backends.base import input_names
from opgauge_runner.probe.wire import Message
from opgauge_runner.probe_client.baselines.yardstick import Yardstick
from opgauge_runner.probe_client.outcomes import Trial

_MOST_DRAWS, _MOST_POOLED_INPUTS = 32, 2**20
_MOST_LABEL = 80


def ops_for(name: str, suite: Suite, yardstick: Yardstick, code: RepositoryCode) -> list[Op]:
    """Raises OpgaugeError where the yardstick does not work."""
    builder = _Builder(name, suite, suite.kernels[name], yardstick, code)
    ops, errors = [], []
    for op in builder.from_examples() if yardstick.entry.examples else [builder.from_shapes()]:
        finished, error = builder.finished(op)
        ops.append(finished)
        errors.append(error)
    if all(errors):
        raise OpgaugeError(errors[0])
    return ops


@dataclass
class _Builder:
    name: str
    suite: Suite
    kernel: Kernel
    yardstick: Yardstick
    code: RepositoryCode

    def __post_init__(self) -> None:
        entry = self.yardstick.entry
        self._signature = Signature(
            "", is_module=entry.init is not None, init=entry.init, outlined=bool(entry.validate)
        )
        self._signature = self._signature._replace(untrusted=entry.untrusted)
        self._state: list[Input] = []
        if not entry.baseline:
            return
        reply, arrays = self.yardstick.probe.ask("state", entry.baseline, {"init": entry.init})
        init = entry.init or {} if reply["is_built"] else None
        self._signature = self._signature._replace(is_module=reply["is_module"], init=init)
        if reply["is_module"] and entry.share_parameters:
            parameters, buffers = tuple(reply["parameters"]), tuple(reply["buffers"])
            self._signature = self._signature._replace(parameters=parameters, buffers=buffers)
            self._state = [
                _state(array, name, trained=name in parameters and name not in reply["frozen"])
                for name, array in zip(parameters + buffers, arrays, strict=True)
            ]

    def _op(self, kernel: Kernel, signature: Signature) -> Op:
        op = own_op(self.name, kernel, self.code, np.asarray, "pending")
        return replace(op, signature=signature)

    def from_shapes(self) -> Op:
        kernel = self.kernel if self.kernel.shapes else self.yardstick.entry
        op = self._op(kernel, self._signature._replace(arguments=", ".join(input_names(len(kernel.shapes[0])))))
        # A float64 oracle is no more precise than a float64 kernel, which few people write outside NumPy.
        usual = [each for each in dtypes.FLOATS if each != "float64" or self.suite.framework == "numpy"]
        named = kernel.dtypes or [each for each in self.suite.dtypes or () if dtypes.is_inexact(each)]
        settings = [Setting(tuple(shapes), values=None) for shapes in kernel.shapes]
        return replace(op, dtypes=tuple(named or usual), family=replace(op.family, settings=settings))

    def from_examples(self) -> Iterator[Op]:
        path = self.yardstick.entry.examples
        assert path is not None
        reply, arrays = self.yardstick.probe.ask("examples", path, {})
        if not reply["examples"]:
            raise OpgaugeError(f"the examples function {path} yields nothing")
        each_ones = [(found, [arrays.pop(0) for _ in found["layouts"]]) for found in reply["examples"]]
        given = {self._leading_dtype(own) for _, own in each_ones}
        seen: Counter[str] = Counter()
        for found, own in each_ones:
            if not own:  # a case needs an operand, which the call does not use
                own, found = [np.zeros((), int)], found | {"layouts": [CONTIGUOUS], "differentiated": [False]}
            label = found["label"].replace("/", "|")
            if len(label) > _MOST_LABEL:
                label = f"{label[: _MOST_LABEL - 9]}~{xxhash.xxh32_hexdigest(label.encode())}"
            # Examples that differ only in their arrays' values need ids of their own.
            seen[kind := f"{label} {self._leading_dtype(own)} {[each.shape for each in own]}"] += 1
            label = ",".join(filter(None, [label, f"example={seen[kind]}" * (seen[kind] > 1)]))
            yield self._from_example(found, own, label, given)

    def _from_example(self, found: Message, arrays: Sequence[Array], label: str, given: set[str]) -> Op:
        shapes, leading = tuple(each.shape for each in arrays), self._leading_dtype(arrays)
        kernel = self.kernel.model_copy(update={"shapes": [shapes], "inputs": [], "keywords": []})
        op = self._op(kernel, self._signature._replace(arguments=found["arguments"], label=label))
        others = [each for each in self.suite.dtypes or () if each in dtypes.FLOATS and each not in given]
        chosen = (self.kernel.dtypes or [leading, *others]) if leading in dtypes.FLOATS else [leading]
        tolerance = self.kernel.tolerance or self.suite.tolerance
        marked = any(found["differentiated"])
        inputs = [
            _argument(array, leading, wants_gradient=wanted or not marked)
            for array, wanted in zip(arrays, found["differentiated"], strict=True)
        ]
        classes = (*ORDINARY_CLASSES, "ties") if self.kernel.input_classes is None else tuple(self.kernel.input_classes)
        return replace(
            op,
            dtypes=tuple(chosen),
            inputs=tuple(inputs),
            classes=classes if any(role.draw is None for role in inputs) else (),
            patterns=("confident", *["zero_blocks"] * bool(tolerance and isinstance(tolerance.value, Sqnr))),
            example=Example(tuple(arrays), tuple(found["layouts"])),
            family=replace(op.family, settings=[Setting(shapes, values=None)]),
        )

    def finished(self, op: Op) -> tuple[Op, str | None]:
        """With the module's state, the yardstick's functions and its settings; and why it cannot be used, if so."""
        entry = self.yardstick.entry
        op = replace(op, inputs=(*op.inputs, *self._state))
        outputs: dict[Shapes, list[Array]] = {}
        evidence: list[object] = []
        error = None
        if entry.validate:
            op = replace(op, validator=self.yardstick.validator, differentiable=False)
            evidence = [self._files(self.yardstick.probe.ask("find", entry.validate, {})[0])]
        else:
            op, error = self._surveyed(op, outputs, evidence)
        assert op.signature is not None
        if (op.signature.random or entry.validate) and op.classes != () and self.kernel.input_classes is None:
            op = replace(op, classes=ORDINARY_CLASSES + ("ties",) * bool(entry.validate))
        op = replace(op, reference=partial(self.yardstick.reference, op))
        settings = [each._replace(draws=self._draws(op, each.shapes, outputs)) for each in op.family.settings]
        classes = ("normal",) if op.example else families.GRADIENT_CLASSES
        family = replace(
            op.family,
            settings=settings,
            gradients=[Setting(each.shapes, values=classes) for each in settings],
            timed=[Setting(each.shapes) for each in settings],
        )
        environment = self.yardstick.probe.side.prepared.environment.folder
        key = key_of(entry.baseline, entry.validate, op.signature, environment, self.suite.device, evidence)
        return replace(op, family=family, reference_key=key), error

    def _surveyed(self, op: Op, outputs: dict[Shapes, list[Array]], evidence: list[object]) -> tuple[Op, str | None]:
        """Runs the baseline once on each shape and each set of keywords, to learn what it returns."""
        assert op.signature is not None
        first = op.family.settings[0]
        settings = [*op.family.settings, *(first._replace(keywords=each) for each in op.variants)]
        replies, errors = [], []
        for setting in settings:
            case = _case(op, setting, GIVEN if op.example else "normal")
            try:
                reply, arrays = self.yardstick.on_baseline(
                    "survey", Trial.of(case, 0), thorough=setting.shapes == first.shapes
                )
            except OpgaugeError as error:
                errors.append(str(error))  # its own cases will say so
                continue
            replies.append(reply)
            outputs.setdefault(setting.shapes, arrays)
            # Its results stand for the data files that it reads.
            evidence += [] if reply["random"] else [xxhash.xxh3_64_hexdigest(each.tobytes()) for each in arrays]
        evidence += [self._files(reply) for reply in replies[-1:]]
        random = self.yardstick.entry.random or any(reply["random"] for reply in replies)
        signature = op.signature._replace(
            random=random,
            resets=any(reply["resets"] for reply in replies),
            labels=tuple(dict.fromkeys(tuple(reply["labels"]) for reply in replies)),
        )
        floats = any(dtypes.is_inexact(each.dtype.name) for arrays in outputs.values() for each in arrays)
        op = replace(op, signature=signature, oracle=self.yardstick.oracle, differentiable=floats and not random)
        return op, None if replies else errors[0]

    def _files(self, reply: Message) -> list[str]:
        """What the loaded modules that no installed package owns hold: a change elsewhere keeps the cached oracle."""
        return sorted(xxhash.xxh3_64_hexdigest(Path(file).read_bytes()) for file in reply["files"])

    def _draws(self, op: Op, shapes: Shapes, outputs: dict[Shapes, list[Array]]) -> int:
        if op.signature and op.signature.random:
            return 1
        size = sum(map(math.prod, [*shapes, *(role.shape for role in self._state)]))
        count = sum(each.size for each in outputs[shapes]) if shapes in outputs else size
        draws = min(math.ceil(POOLED_OUTPUTS / max(count, 1)), _MOST_DRAWS, _MOST_POOLED_INPUTS // max(size, 1))
        if draws < 2 or op.oracle is None:  # nothing says that a validated result keeps its shape
            return 1
        try:
            case = _case(op, Setting(shapes, draws=4), "normal")
            evaluate(case, make_inputs(case))
        except OpgaugeError:
            return 1  # the output's shape follows the values, as that of `nonzero` does
        return draws

    def _leading_dtype(self, arrays: Sequence[Array]) -> str:
        """The case's dtype, which a module's parameters take too."""
        names = [each.dtype.name for each in arrays]
        otherwise = "float32" if self._signature.is_module or not names else names[0]
        return next((name for name in names if name in dtypes.INEXACT), otherwise)


def _case(op: Op, setting: Setting, values: str) -> Case:
    bare = replace(op, inputs=op.inputs[: len(setting.shapes)])
    return with_state(op, replace(make_case(bare, op.dtypes[0], setting, values), draws=setting.draws))


def _fixed(array: Array, follows: bool, *, constant: bool) -> Input:
    dtype = None if follows else array.dtype.name
    return Input(dtype, draw=lambda rng, shape, shapes: array, shape=array.shape, constant=constant)


def _state(array: Array, name: str, *, trained: bool) -> Input:
    if trained and array.size and (array == array.flat[0]).all():
        # A norm's weights start as ones, and a kernel that ignored them would pass.
        rng = np.random.default_rng(xxhash.xxh32_intdigest(name.encode()))
        array = (array + 0.25 * rng.standard_normal(array.shape)).astype(array.dtype)
    return _fixed(array, array.dtype == np.float32, constant=not trained)


def _argument(array: Array, leading: str, *, wants_gradient: bool) -> Input:
    """Floats take other values, as far as that keeps what a kernel may rely on."""
    name = array.dtype.name
    if name not in dtypes.INEXACT:
        return _fixed(array, False, constant=True)
    wide = array.astype(complex if name in dtypes.COMPLEX else float)
    distinct = len(np.unique(wide.flat[:65536]))
    if array.size > 8 and (distinct == 2 or not np.isfinite(wide).all()):  # a mask, or labels
        return _fixed(array, name == leading, constant=True)
    if array.size == 1:  # a scale
        return _fixed(array, name == leading, constant=not wants_gradient)
    forms: list[Callable[[Array], Array]] = []
    if array.ndim >= 2 and min(array.shape[-2:]) > 2 and distinct > 2:
        forms = [np.triu, np.tril, *([_symmetric] if array.shape[-1] == array.shape[-2] else [])]
    kept = [form for form in forms if np.array_equal(form(wide), wide)]
    repair = partial(reduce, lambda values, form: form(values), kept) if kept else None
    return Input(None if name == leading else name, repair=repair, constant=not wants_gradient)


def _symmetric(array: Array) -> Array:
    return np.where(np.tri(array.shape[-1], dtype=bool), array, array.swapaxes(-1, -2))
