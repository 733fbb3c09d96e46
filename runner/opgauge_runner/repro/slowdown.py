"""A slow case as a script that times it, and says what time to expect on each side."""

import math
import re
import textwrap
from collections.abc import Callable, Iterator

import numpy as np

from opgauge.calls import layouts
from opgauge.calls.call import Operand, variables
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.calls.results import Tensor
from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Array, is_narrow
from opgauge.records import Latency, Report
from opgauge.reporting.costs import cause_text
from opgauge.reporting.text import revision_label
from opgauge.units import counted, format_seconds
from opgauge_runner.probe import messages
from opgauge_runner.scripts.helpers import helpers_for
from opgauge_runner.scripts.parts import array_source

_MOST_EXACT = 1024  # elements of an input that is written out
_QUANTILES = 17
_PLAIN_RATIO = 1.5  # from which one plain timing of each side can be trusted to show a slowdown

_START = """\
import ctypes
import os
import sys
import time

# As when it was measured: this many threads, and an allocator that keeps its pages.
os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "{threads}"))
if sys.platform == "linux":
    ctypes.CDLL(None).mallopt(-3, 32 << 20)
    ctypes.CDLL(None).mallopt(-1, 1 << 30)
sys.path.append(os.getcwd())
"""
_DRAWN = '''\
def drawn(shape, quantiles, whole=False, random=np.random.default_rng(0)):
    """Values spread as the case's were."""
    values = np.interp(random.random(shape), np.linspace(0, 1, len(quantiles)), quantiles)
    return values.round() if whole else values
'''
_TIMER = '''\
def seconds(call, make_inputs, in_place=False):
    """Of one call: the lower decile of many short blocks, since other processes only ever add time."""

    def block(calls, inputs):
        started = time.perf_counter()
        for _ in range(calls - 1):
            call(*inputs)
        result = call(*inputs)
        result = inputs[0] if in_place else result[0] if isinstance(result, (tuple, list)) else result
        to_numpy({awaited})  # waits for the device
        return (time.perf_counter() - started) / calls

    inputs = make_inputs()
    block(1, inputs)
    calls = 1 if in_place else int(0.001 / min(block(1, inputs) for _ in range(3))) + 1
    blocks, deadline = [], time.monotonic() + 0.5
    while len(blocks) < 5 or time.monotonic() < deadline:
        blocks.append(block(calls, make_inputs() if in_place else inputs))
    return np.quantile(blocks, 0.1)
'''
_MAIN = """\
if __name__ == "__main__":
    np.seterr(all="ignore")
    print(f"One call takes {{1e6 * ({measured}):,.1f}} µs here.")
{expectations}
"""


def slowdown_script(
    report: Report,
    latency: Latency,
    trial: Trial,
    function: messages.CallSource,
    prelude: str,
    run: Callable[[str], list[str]],
) -> str:
    """`run` gives what a script prints on the head and on the base, or raises OpgaugeError."""
    # A timed input is megabytes, so values of the same spread are tried first.
    short, exact = (_script(report, latency, trial, function, prelude, exact) for exact in (False, True))
    try:
        head, base = (float(re.findall(r"takes ([\d,.-]+)", each)[0].replace(",", "")) for each in run(short))
        ratio = latency.ratio or 1
        if short == exact or ratio < _PLAIN_RATIO or head > base * math.sqrt(ratio):
            return short
    except OpgaugeError:
        if short == exact:
            raise
    run(exact)
    return exact


def _script(
    report: Report, latency: Latency, trial: Trial, function: messages.CallSource, prelude: str, exact: bool
) -> str:
    assert report.base and report.head and latency.base and latency.head
    case, names = trial.case, variables(len(trial.case.operands))
    lines = [line for each in zip(names, case.operands, trial.inputs, strict=False) for line in _input(*each, exact)]
    definitions = [
        f"call = {function.source}\n",
        "def inputs():\n" + textwrap.indent("\n".join([*lines, f"return [{', '.join(names)}]"]), "    ") + "\n",
    ]
    measured = f"seconds(call, inputs{', in_place=True' * (function.form == 'inplace' or bool(case.call.written))})"
    if case.gradient:
        seed = f'to_native(np.ones(tuple(shape), "float32"), "{case.dtype}")'
        definitions.append(
            "def forward_and_backward(*inputs, kept={}):\n"
            f"    def upstream(at, shape):\n        return kept[at] if at in kept else kept.setdefault(at, {seed})\n\n"
            f"    return gradients(call, list(inputs), {list(case.gradient)}, upstream)\n"
        )
        measured = f"seconds(forward_and_backward, inputs) - {measured}"
    text = "\n\n".join(definitions)
    helpers = helpers_for(text)

    base, head = revision_label(report.base), revision_label(report.head)
    machine = report.hardware and (report.hardware.accelerator or report.hardware.cpu)
    expectations = [
        f"Expect {format_seconds(latency.base.seconds)} on the base, {base}.",
        f"Expect {format_seconds(latency.head.seconds)} on the head, {head}.",
        f"Those were measured on {machine} with {counted(report.threads, 'thread')}.",
    ]
    header = [
        f"{case.id}: {latency.ratio:.2f} times slower on {head} than on {base}.",
        *(f"Cause: {cause_text(cause)}" for cause in latency.causes[:1]),
        "Run it in the root of each checkout. It only prints times, and exits with 0 on both.",
    ]
    already = {"import numpy as np", *prelude.splitlines()}
    imports = [line for statement in function.imports for line in statement.splitlines() if line not in already]
    is_remote = report.device != "cpu"
    parts = [
        "\n".join(f"# {line}" for each in header for line in textwrap.wrap(each, 115))
        + "\nfrom __future__ import annotations",
        _START.format(threads=report.threads) + "\nimport base64\nimport zlib" * ("zlib." in text),
        "\n".join(["import numpy as np", "from numpy import inf, nan", *dict.fromkeys(imports)]),
        prelude.strip() + "\n",
        *(each + "\n" for each in helpers),
        *([_DRAWN] if "drawn(" in text else []),
        *([layouts.BROADCAST.strip() + "\n"] if "broadcast(" in text else []),
        text,
        _TIMER.format(
            awaited='result.reshape(-1)[:1] if hasattr(result, "reshape") else result' if is_remote else "result"
        ),
        _MAIN.format(measured=measured, expectations="\n".join(f"    print({line!r})" for line in expectations)),
    ]
    return "\n\n".join(parts)


def _input(name: str, operand: Operand, draws: Array, exact: bool) -> Iterator[str]:
    array = draws[0, ...].astype(np.float32) if is_narrow(operand.dtype) else draws[0, ...]
    if operand.scalar:
        yield f"{name} = {array.item()}"
        return
    buffer = layouts.buffer_for(Tensor("", array), operand.layout)
    if exact or buffer.size <= _MOST_EXACT or array.dtype.kind == "c" or not np.isfinite(array).all():
        source = array_source(buffer)
    else:
        quantiles = np.quantile(array.astype(float), np.linspace(0, 1, _QUANTILES))
        source = f"drawn({buffer.shape}, [{', '.join(f'{each:.4g}' for each in quantiles)}]"
        source += ")" if array.dtype.kind == "f" else ", whole=True)"
        source = f"np.sort({source})" if (array[..., 1:] >= array[..., :-1]).all() else source
        source += f'.astype("{array.dtype.name}")'
    yield f'{name} = to_native({source}, "{operand.dtype}")'
    if operand.layout != CONTIGUOUS:
        yield f"{name} = {layouts.view_source(name, operand.layout, array.shape)}"
