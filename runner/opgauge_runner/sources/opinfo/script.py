"""A reproducer for an entry of PyTorch's op database, with its smallest failing sample."""

from string import Template

import numpy as np

from opgauge.cases.tolerances import Tolerance
from opgauge.errors import OpgaugeError
from opgauge.records import CaseResult, Score
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe.distances import Array, Distance, gaps, widened
from opgauge_runner.scripts.limits import drift_limit_of, script_title
from opgauge_runner.scripts.parts import STATUSES, import_guard
from opgauge_runner.sources.opinfo.scoring import Answer, OpEntry, score_sample, yardsticks

_OPINFO_SCRIPT = Template("""\
# $title
# $statuses
import os
import random
import sys
from math import inf, nan

$guard

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

sys.path.append(os.getcwd())
$imports
op = next(op for op in op_db if op.full_name == $name)
for seed in (random.seed, np.random.seed, torch.manual_seed):
    seed($seed)
with torch.no_grad():
    sample = list(op.sample_inputs_func(op, "cpu", torch.$dtype, False))[$index]
print(sample)
sample = sample.transform(lambda each: each.to($device) if isinstance(each, torch.Tensor) else each)
result = $function(sample.input, *sample.args, **sample.kwargs)
$canonical
outputs = [torch.as_tensor(each) for each in torch.utils._pytree.tree_leaves(result) if each is not None]

# For each output its shape, and its worst elements: their places, their right values, and the error allowed.
EXPECTED = $expected
assert len(outputs) == len(EXPECTED), f"{len(outputs)} outputs"
for output, (shape, elements) in zip(outputs, EXPECTED):
    assert tuple(output.shape) == shape, f"shape {tuple(output.shape)}, expected {shape}"
    for place, (real, imaginary), allowed in elements:
        got, right = output.cpu().to_dense()[place].item(), complex(real, imaginary) if imaginary else real
        alike = got == right or (got != got and right != right)
        assert alike or abs(got - right) <= allowed, f"got {got} at {place}, expected {right}"
$dtype_check""")
_ELEMENTS_KEPT = 4


def opinfo_script(
    setup: Setup, result: CaseResult, seed: int, entry: OpEntry, references: Answer, head: Answer, tolerance: Tolerance
) -> str:
    case, drift_limit = result.id, drift_limit_of(result)
    with np.errstate(all="ignore"):
        if head.fault:
            raise OpgaugeError(f"{case} ends its process on one of its samples, and opgauge cannot tell which")
        smallest_first = sorted(
            references.usable & head.samples.keys(),
            key=lambda key: (
                sum(array.size for array in references.samples[key].arrays),
                references.samples[key].described["index"],
            ),
        )
        for key in smallest_first:
            got, reference = head.samples[key], references.samples[key]
            found = None if "unsupported" in got.described else score_sample(entry, got, reference, tolerance)
            if (
                not isinstance(found, Distance)
                or found.wrong_kind
                or (found.share or 0) > 1
                or found.max_error > drift_limit
            ):
                break
        else:
            raise OpgaugeError(f"{case} does not fail on this machine, or not every time")
        expected = []
        for index, (values, unit, allowed) in enumerate(yardsticks(entry, reference, tolerance)):
            limit = np.where(np.isfinite(unit), np.fmin(allowed, unit * drift_limit), np.inf)
            actual = got.arrays[index] if isinstance(found, Distance) else None
            expected.append((values.shape, _worst_elements(actual, values, limit)))
    modules = sorted({kernel.call.partition(":")[0] for kernel in setup.plan.suite.kernels.values()})
    wrong_dtype = isinstance(found, Score) and found.fault == "dtype"
    dtypes = ", ".join(f"torch.{name}" for name in reference.described["dtypes"])
    return _OPINFO_SCRIPT.substitute(
        title=script_title(setup, result),
        statuses=STATUSES,
        guard=import_guard(),
        imports="".join(f"import {module}\n" for module in modules),
        name=repr(entry.name),
        seed=seed,
        dtype=entry.dtype,
        index=got.described["index"],
        device=repr(setup.head.suite.device),
        function="op.op" if entry.mode == "eager" else "torch.compile(op.op)",
        canonical="result = sample.output_process_fn_grad(result)" if reference.described["free_signs"] else "",
        expected=repr(expected),
        dtype_check=f"assert [output.dtype for output in outputs] == [{dtypes}]\n" if wrong_dtype else "",
    )


def _worst_elements(actual: Array | None, values: Array, limit: Array) -> list[object]:
    if actual is None:
        return []
    excess = np.nan_to_num(gaps(widened(actual), values) / limit, nan=np.inf)
    excess = np.where(np.isinf(limit) | (gaps(widened(actual), values) == 0), 0, excess)
    worst = [flat for flat in np.argsort(-excess, axis=None)[:_ELEMENTS_KEPT] if excess.flat[flat] > 1]
    return [
        (
            tuple(map(int, np.unravel_index(flat, values.shape))),
            (float(values.flat[flat].real), float(values.flat[flat].imag)),
            float(np.nan_to_num(limit.flat[flat])),
        )
        for flat in worst
    ]
