"""`opgauge repro` for adopted cases."""

import math
import sys
from string import Template

import numpy as np

from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, CaseResult, Score
from opgauge.reporting.text import revision_label
from opgauge_runner.adopted.checks import OPINFO
from opgauge_runner.job_setup import Setup
from opgauge_runner.progress import silent
from opgauge_runner.pytest_plugin.distances import Array, Distance, gaps, widened
from opgauge_runner.pytest_plugin.journal import owning_test
from opgauge_runner.sources.opinfo.scoring import score_sample, yardsticks
from opgauge_runner.sources.opinfo.source import OpinfoCheck
from opgauge_runner.sources.pytest_assertions.process import folder_of_tests, seconds_for_a_test

_TEST_SCRIPT = Template("""\
# $title
# Run it where the project's tests are run, with opgauge installed. It exits with 1 while the fault is there.
import json
import pathlib
import subprocess
import sys
import tempfile

CASE = $case
ARGUMENTS = $arguments
LIMIT = $limit  # ULP

with tempfile.TemporaryDirectory() as folder:
    report = pathlib.Path(folder, "report.json")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "opgauge", f"--opgauge-report={report}", *ARGUMENTS]
    try:
        status = subprocess.run(command, timeout=$seconds).returncode
    except subprocess.TimeoutExpired:
        sys.exit("The test hangs.")
    cases = json.loads(report.read_text())["cases"] if report.exists() else []
for case in cases:
    score = case["accuracy"]["head"]
    if case["id"] == CASE and (score["wrong_kind"] > $wrong_kind or (score["max_error"] or 0) > LIMIT):
        sys.exit(f"{CASE}: {score['max_error']} ULP, and {score['wrong_kind']} values of a wrong kind")
sys.exit(1 if status else 0)
""")
_OPINFO_SCRIPT = Template("""\
# $title
# It exits with 1 while the fault is there.
import random
from math import inf, nan

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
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


def adopted_script(setup: Setup, result: CaseResult, seed: int) -> str | None:
    """None for a case of the catalogue."""
    suite, accuracy = setup.plan.suite, result.accuracy
    if result.id in setup.plan.cases or accuracy is None:
        return None
    title = ascii(f"{result.id}: fails on {revision_label(setup.head.revision)}.")[1:-1]
    if result.id.startswith(f"{OPINFO}/"):
        return _opinfo_script(setup, result.id, accuracy, seed, title)
    return _test_script(setup, result.id, accuracy, seed, title) if suite.pytest and ".py" in result.id else None


def _drift_limit(accuracy: Accuracy) -> float:
    """Drift has no tolerance to leave, so the line is drawn between the two sides' errors."""
    base, head = accuracy.base, accuracy.head
    if accuracy.verdict != "regressed" or not (base and head and head.max_error) or base.max_error is None:
        return math.inf
    return float(f"{math.sqrt(max(base.max_error, 1) * max(head.max_error, 1)):.3g}")


def _test_script(setup: Setup, case: str, accuracy: Accuracy, seed: int, title: str) -> str:
    settings = setup.plan.suite.pytest
    assert settings is not None
    file, *inside = owning_test(case).partition("::")
    folder = folder_of_tests(setup.head, settings)
    in_tree = folder is not None and (folder / file).exists()
    target = [file + "".join(inside)] if in_tree else ["--pyargs", file[:-3].replace("/", ".") + "".join(inside)]
    options = [f"--opgauge-seed={seed}", *(f"--opgauge-assertion={name}" for name in settings.assertions)]
    return _TEST_SCRIPT.substitute(
        title=title,
        case=repr(case),
        arguments=repr(["--rootdir=.", *options, *settings.args, *target]),
        limit=repr(min(_drift_limit(accuracy), sys.float_info.max)),
        wrong_kind=(accuracy.base or Score(within_tolerance=True)).wrong_kind,
        seconds=round(seconds_for_a_test(setup.plan.suite)) + 60,
    )


def _opinfo_script(setup: Setup, case: str, accuracy: Accuracy, seed: int, title: str) -> str:
    drift_limit = _drift_limit(accuracy)
    with OpinfoCheck(setup, silent) as check, np.errstate(all="ignore"):
        entry = next((each for each in check.head.entries() if each.id == case), None)
        if entry is None:
            raise OpgaugeError(f"this torch's op database has no {case}")
        references, head = check.answers([entry], seed)[0][:2]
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
            found = None if "unsupported" in got.described else score_sample(entry, got, reference, check.tolerance)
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
        for index, (values, unit, allowed) in enumerate(yardsticks(entry, reference, check.tolerance)):
            limit = np.where(np.isfinite(unit), np.fmin(allowed, unit * drift_limit), np.inf)
            actual = got.arrays[index] if isinstance(found, Distance) else None
            expected.append((values.shape, _worst_elements(actual, values, limit)))
    modules = sorted({kernel.call.partition(":")[0] for kernel in setup.plan.suite.kernels.values()})
    wrong_dtype = isinstance(found, Score) and found.fault == "dtype"
    dtypes = ", ".join(f"torch.{name}" for name in reference.described["dtypes"])
    return _OPINFO_SCRIPT.substitute(
        title=title,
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
