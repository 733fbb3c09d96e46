"""The lines of a reproducer that make a trial's operands and its call, and leave `results` by name."""

import numpy as np

from opgauge.calls import layouts
from opgauge.calls.call import Call, Keywords, variables
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.calls.results import Tensor
from opgauge.cases.trial import Trial
from opgauge.numerics.formats import Array, Shape, is_narrow
from opgauge.suite.huge import is_huge, repeated_operands
from opgauge_runner.probe.arguments import out_arrangement, storage_format_of
from opgauge_runner.scripts.parts import array_source, number_source


def operand_lines(trial: Trial, draw: int = 0) -> list[str]:
    case, lines = trial.case, []
    for position, (name, operand, array) in enumerate(
        zip(variables(len(case.operands)), case.operands, trial.inputs, strict=False)
    ):
        if operand.scalar:
            lines.append(f"{name} = {number_source(array[draw].item())}")
        elif position == case.options.get("host_operand"):
            lines.append(f"{name} = {array_source(array[draw, ...])}")
        else:
            lines += [
                *_buffer(name, array[draw, ...], operand.dtype, operand.layout),
                *_dressing(name, case.options, position),
            ]
    return lines


def _buffer(name: str, array: Array, dtype: str, layout: str) -> list[str]:
    if is_narrow(dtype):
        array = array.astype(np.float32)
    native = f'to_native({array_source(layouts.buffer_for(Tensor("", array), layout))}, "{dtype}")'
    if layout == CONTIGUOUS:
        return [f"{name} = {native}"]
    return [f"{name}_buffer = {native}", f"{name} = {layouts.view_source(f'{name}_buffer', layout, array.shape)}"]


def _dressing(name: str, options: Keywords, position: int) -> list[str]:
    storage_format = storage_format_of(options, position)
    lines = [f"{name} = torch_npu.npu_format_cast({name}, {storage_format})"] if storage_format else []
    return lines + [f'{name} = {name}.refine_names(*"NCHWDEFG"[: {name}.ndim])'] * bool(options.get("named"))


def outputs_of(trial: Trial) -> dict[str, Array]:
    """By the oracle, for their shapes."""
    forward = trial.changed([each[:1] for each in trial.inputs[: len(trial.case.operands)]], gradient=(), draws=1)
    return {name: each[0] for name, each in forward.case.op.oracle.evaluate(forward.case, forward.inputs).items()}


def upstream_lines(trial: Trial) -> list[str]:
    """Defines `upstream`, which gives an output's upstream gradient."""
    case, pool, shapes = trial.case, trial.inputs[-1][0], [each.shape for each in outputs_of(trial).values()]
    lines = []
    for index, shape in enumerate(shapes):
        layout = layouts.fitted(case.upstream_layout, shape)
        lines += _buffer(f"upstream{index}", np.resize(np.roll(pool, -index), shape), case.dtype, layout)
    return [*lines, f"upstream = lambda at, shape: [{', '.join(f'upstream{at}' for at in range(len(shapes)))}][at]"]


def named_call(call: Call, extra: str = "") -> str:
    """An expression that makes the call and gives its results by name."""
    names = variables(len(call.operands))
    made = f"call({', '.join(names)}{extra})"
    if call.signature and not call.signature.returns:
        made = f"({made}, None)[1]"
    written = ", ".join(f"{call.names[index]!r}: {names[index]}" for index in call.written)
    return f"named_arrays({made}{f', {call.returned!r}' * (call.returned != 'out')})" + f" | {{{written}}}" * bool(
        written
    )


def differentiated_lines(call: Call) -> list[str]:
    """Defines `results`, and `outputs`, a function that fills it and gives its arrays as a list."""
    if call.signature is None:
        return ["results, outputs = {}, call"]
    names = variables(len(call.operands))
    # Autograd lets nothing write to a leaf.
    copies = [
        f"    {names[at]} = {names[at]}.clone()"
        for at in (*call.written, *call.signature.scratch)
        if at in call.gradient
    ]
    return [
        "results = {}",
        f"def outputs({', '.join(names)}):",
        *copies,
        f"    results.update({named_call(call)})",
        "    return list(results.values())",
    ]


def calling_lines(trial: Trial, form: str) -> list[str]:
    """After the operands' lines."""
    case, call = trial.case, trial.case.call
    arguments = ", ".join(variables(len(case.operands)))
    if is_huge(case):
        return _huge_lines(trial)
    if case.gradient:
        taken = f"gradients(outputs, [{arguments}], {list(case.gradient)}, upstream)"
        return [
            *upstream_lines(trial),
            *differentiated_lines(call),
            f"results.update(zip({call.gradient_names}, {taken}))",
        ]
    if form == "plain" or (form == "inplace" and case.form == "augmented"):
        return [f"results = {named_call(call)}"]
    lines, target, extra = ([], "x", "") if form == "inplace" else (_out_lines(trial), "out", ", out")
    lines.append(f"results = {named_call(call, extra)}")
    return lines if case.options.get("reads_result") else [*lines, f"results[{call.returned!r}] = {target}"]


def out_shape_and_layout(trial: Trial) -> tuple[Shape, str]:
    return out_arrangement(trial.case.options, trial.case.out_layout, next(iter(outputs_of(trial).values())).shape)


def _out_lines(trial: Trial) -> list[str]:
    case, expected = trial.case, next(iter(trial.case.op.oracle.expected(trial, rough=True).values()))
    (shape, layout), right = out_shape_and_layout(trial), expected.values[0]
    like = np.zeros((), np.float32 if is_narrow(expected.dtype) else expected.dtype)
    start = ~right if expected.dtype == "bool" and shape == right.shape else layouts.poison("", like, shape)
    if "out_fill" in case.options:
        start = np.full_like(start, case.options["out_fill"])
    return [*_buffer("out", np.asarray(start), expected.dtype, layout), *_dressing("out", case.options, 0)]


def _huge_lines(trial: Trial) -> list[str]:
    case, names = trial.case, variables(len(trial.case.operands))
    if "last_of" in case.options:
        table, index = (names[case.options[each]] for each in ("last_of", "indexed_by"))
        before = case.options["rows"] - case.shapes[case.options["last_of"]][0]
        return [
            f"rows, shape = {table}, ({case.options['rows']}, *{table}.shape[1:])",
            f'{table} = rows.new_empty(shape) if hasattr(rows, "detach") else np.empty(shape, rows.dtype)',
            f"{table}[{before}:], {index} = rows, {index} + {before}",
            f"results = {named_call(case.call)}",
            f"results = {{name: each[{before}:] if each is {table} else each for name, each in results.items()}}",
        ]
    block = case.shapes[0][0]
    lines = [
        f"times = lambda x: ({case.options['rows'] // block}, *[1] * (x.ndim - 1))",
        'tall = lambda x: x.repeat(times(x)) if hasattr(x, "detach") else np.tile(x, times(x))',
        *(f"{names[index]} = tall({names[index]})" for index in repeated_operands(case)),
        *calling_lines(trial.changed(options={}), "plain"),
    ]
    if case.gradient:
        lines.insert(-1, "upstream = lambda *which, block=upstream: tall(block(*which))")
    return [*lines, f"results = {{name: each[-{block}:] for name, each in results.items()}}"]
