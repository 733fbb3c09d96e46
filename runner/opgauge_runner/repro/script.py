"""A trial as a script that needs only the framework and the code under test."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import CONTIGUOUS
from opgauge.catalogue.definition import Keywords
from opgauge.dtypes import Array, Shape
from opgauge_runner.probe import layouts
from opgauge_runner.probe.arguments import out_arrangement, storage_format_of
from opgauge_runner.probe.backends.base import input_names
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.outcomes import Trial
from opgauge_runner.repro.signatures import helpers_for
from opgauge_runner.scripts.parts import STATUSES, array_source, import_guard, number_source, script_ending

_CHECK = """
def check(value, expected, allowed, dtype, zero_signs=False, any_sign=False, along=np.asarray):
    actual, actual_dtype = to_numpy(value)
    actual = along(actual)
    if dtype not in (None, actual_dtype) or actual.shape != expected.shape:
        return f"got {actual_dtype} {actual.shape}, expected {dtype} {expected.shape}"
    if any_sign:
        actual, expected = abs(actual), abs(expected)
    right = (actual == expected) | np.isinf(allowed)
    if expected.dtype.kind in "fc":
        right |= (abs(actual - expected) <= allowed) | (np.isnan(actual) & np.isnan(expected))
    if zero_signs:
        right &= (actual != 0) | (np.signbit(actual) == np.signbit(expected)) | np.isinf(allowed)
    if not right.all():
        at = np.unravel_index(np.argmin(right), right.shape)
        return f"got {actual[at]}, expected {expected[at]} within {allowed[at]:.3g}"
"""


class Check(NamedTuple):
    """What one output is held to; `allowed` is infinite where an element is not judged."""

    expected: Array
    allowed: Array
    dtype: str | None
    zero_signs: bool
    any_sign: bool = False  # a factorisation fixes its vectors only up to sign
    projected: bool = False  # a large gradient is held to its sums along a few directions


def _buffer(name: str, array: Array, dtype: str, layout: str) -> list[str]:
    if dtypes.is_narrow(dtype):
        array = array.astype(np.float32)
    native = f'to_native({array_source(layouts.buffer_for(Tensor("", array), layout))}, "{dtype}")'
    return (
        [f"{name} = {native}"]
        if layout == CONTIGUOUS
        else [f"{name}_buffer = {native}", f"{name} = {layouts.view_source(f'{name}_buffer', layout, array.shape)}"]
    )


def upstream_lines(trial: Trial, shapes: Sequence[Shape]) -> list[str]:
    """Defines `upstream`, which gives an output's upstream gradient."""
    case, pool = trial.case, trial.inputs[-1][0]
    lines = []
    for index, shape in enumerate(shapes):
        layout = layouts.fitted(case.upstream_layout, shape)
        lines += _buffer(f"upstream{index}", np.resize(np.roll(pool, -index), shape), case.dtype, layout)
    return [*lines, f"upstream = lambda at, shape: [{', '.join(f'upstream{at}' for at in range(len(shapes)))}][at]"]


def _dressing(name: str, options: Keywords, position: int) -> list[str]:
    storage_format = storage_format_of(options, position)
    lines = [f"{name} = torch_npu.npu_format_cast({name}, {storage_format})"] if storage_format else []
    return lines + [f'{name} = {name}.refine_names(*"NCHWDEFG"[: {name}.ndim])'] * bool(options.get("named"))


def _writing_call(
    call: str, target: str, layout: str, shape: Shape, reads_result: bool, *, watch_gaps: bool
) -> list[str]:
    lines = [f"results = [{call}]"] if reads_result else [call, f"results = [{target}]"]
    if not watch_gaps or layout == CONTIGUOUS:
        return lines
    buffer = f"to_numpy({target}_buffer)[0].copy()"
    return [
        f"earlier = {buffer}",
        *lines,
        f"later = {buffer}",
        f"{layouts.view_source('later', layout, shape)}[...] = {layouts.view_source('earlier', layout, shape)}",
        "if later.tobytes() != earlier.tobytes():",
        '    return "memory between the output\'s elements was written"',
    ]


def operand_lines(trial: Trial, draw: int = 0) -> list[str]:
    case = trial.case
    names = input_names(len(case.operands))
    lines = []
    for position, (name, operand, array) in enumerate(zip(names, case.operands, trial.inputs, strict=False)):
        if operand.scalar:
            lines.append(f"{name} = {number_source(array[draw].item())}")
        elif position == case.options.get("host_operand"):
            lines.append(f"{name} = {array_source(array[draw, ...])}")
        else:
            lines += _buffer(name, array[draw, ...], operand.dtype, operand.layout)
            lines += _dressing(name, case.options, position)
    return lines


def _body(trial: Trial, function: Message, checks: Sequence[Check], *, watch_inputs: bool) -> list[str]:
    case, lines = trial.case, operand_lines(trial)
    names = input_names(len(case.operands))
    if calling := function.get("calling"):
        return [*lines, *calling, *(() if calling[-1].startswith("return") else _checking(checks))]
    arguments, reads_result = ", ".join(names), bool(case.options.get("reads_result"))
    if case.must_raise:
        return [
            *lines,
            "try:",
            f"    call({arguments})",
            "except Exception:",
            "    return None",
            'return "it returned where it must raise"',
        ]
    watched = [
        name if operand.layout == CONTIGUOUS else f"{name}_buffer"
        for position, (name, operand) in enumerate(zip(names, case.operands, strict=True))
        if not (operand.scalar or position == case.options.get("host_operand"))
        and not (name == "x" and function["form"] == "inplace")
    ]
    snapshot = f"[to_numpy(each)[0].tobytes() for each in [{', '.join(watched)}]]"
    lines += [f"before = {snapshot}"] if watch_inputs else []
    if case.gradient:
        lines += upstream_lines(trial, function["output_shapes"])
        lines.append(f"results = gradients(call, [{arguments}], {list(case.gradient)}, upstream)")
    elif function["form"] == "out":
        dtype, expected = checks[0].dtype or "int64", checks[0].expected
        shape, layout = out_arrangement(case.options, case.out_layout, expected.shape)
        like = np.zeros((), np.float32 if dtypes.is_narrow(dtype) else dtype)
        start = ~expected if dtype == "bool" and shape == expected.shape else layouts.poison("", like, shape)
        if "out_fill" in case.options:
            start = np.full_like(start, case.options["out_fill"])
        lines += [*_buffer("out", start, dtype, layout), *_dressing("out", case.options, 0)]
        lines += _writing_call(f"call({arguments}, out)", "out", layout, shape, reads_result, watch_gaps=watch_inputs)
    elif function["form"] == "inplace" and case.form != "augmented":
        layout, shape = case.operands[0].layout, case.shapes[0]
        lines += _writing_call(f"call({arguments})", "x", layout, shape, reads_result, watch_gaps=watch_inputs)
    elif len(checks) > 1:
        lines.append(f"results = call({arguments})")
    else:
        lines += [f"result = call({arguments})", "results = result if isinstance(result, (tuple, list)) else [result]"]
    lines += [f"if before != {snapshot}:", '    return "an input was changed"'] if watch_inputs else []
    return [*lines, *(function.get("judging") or _checking(checks))]


def _checking(checks: Sequence[Check]) -> list[str]:
    lines, verdicts = [], []
    for index, each in enumerate(checks):
        lines += [f"expected{index} = {array_source(each.expected)}", f"allowed{index} = {array_source(each.allowed)}"]
        options = ", zero_signs=True" * each.zero_signs + ", any_sign=True" * each.any_sign
        options += ", along=projected" * each.projected
        verdicts.append(f"check(results[{index}], expected{index}, allowed{index}, {each.dtype!r}{options})")
    return [*lines, f"return {' or '.join(verdicts)}"]


def write_script(
    title: str,
    trial: Trial,
    function: Message,
    prelude: str,
    checks: Sequence[Check],
    fault: str | None,
    timeout: float,
    detail: str = "",
    around: Sequence[str] = (),
) -> str:
    """`function` is the probe's description of the call, `prelude` the backend's helpers, and `detail` the fault's.

    `around` is source that has `main` run under other circumstances.
    """
    body = "\n".join(_body(trial, function, checks, watch_inputs=fault == "mutation"))
    ending = script_ending(fault, timeout)
    modules = [
        name
        for name in ("base64", "os", "subprocess", "sys", "zlib")
        if name in ("os", "sys") or f"{name}." in "".join([body, ending, *around])
    ]
    header = [*textwrap.wrap(title, 115), STATUSES]
    already = {"import numpy as np", *prelude.splitlines()}
    imports = [line for statement in function["imports"] for line in statement.splitlines() if line not in already]
    main = f"\ndef main():\n    call = {function['source']}\n{textwrap.indent(body, '    ')}\n"
    helpers = helpers_for("\n".join([main, *(each for each in around if each.startswith("def earlier"))]))
    header = [f"# {line}" for line in header] + ["from __future__ import annotations\n"]
    parts = [
        "\n".join([*header, *(f"import {name}" for name in modules)]),
        import_guard(detail),
        "import numpy as np\nfrom numpy import inf, nan",
        "\n".join(["sys.path.append(os.getcwd())", *dict.fromkeys(imports)]),
        main,
        prelude.strip() + "\n",
        *([layouts.BROADCAST.strip() + "\n"] if " = broadcast(" in "".join([body, *around]) else []),
        *(each + "\n" for each in helpers),
        *([_CHECK.strip() + "\n"] if "check(" in body else []),
        *(each.strip() + "\n" for each in around),
        ending.lstrip(),
    ]
    return "\n\n".join(parts)
