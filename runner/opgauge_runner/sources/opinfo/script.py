"""What the reproducer of an entry of PyTorch's op database does: it runs the smallest failing sample."""

from collections.abc import Iterator

import numpy as np

from opgauge.cases.tolerances import Tolerance
from opgauge.errors import OpgaugeError
from opgauge.numerics.errors import errors_of
from opgauge.records import CaseResult, Score
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe.messages import CallSource
from opgauge_runner.probe.opinfo_messages import OpEntry, OpSamples, Sample
from opgauge_runner.scripts.limits import drift_limit_of, script_title
from opgauge_runner.scripts.proof import is_proven
from opgauge_runner.scripts.script import worst_elements_check, write_script
from opgauge_runner.sources.opinfo.scoring import expected_of, score_sample, unsupported_keys, usable_keys

_CALLING = """\
op = next(op for op in op_db if op.full_name == {name!r})
for set_seed in (random.seed, np.random.seed, torch.manual_seed):
    set_seed({seed})
with torch.no_grad():
    sample = list(op.sample_inputs_func(op, "cpu", torch.{dtype}, False))[{index}]
print(sample)
sample = sample.transform(lambda each: each.to({device!r}) if isinstance(each, torch.Tensor) else each)
result = {canonical}(call(op, sample.input, *sample.args, **sample.kwargs))
out = [torch.as_tensor(each).to_dense() for each in torch.utils._pytree.tree_leaves(result) if each is not None]
found, expected = [{figure} for each in out], {expected}
if found != expected:
    return f"got {{found}}, expected {{expected}}"
"""


@np.errstate(all="ignore")
def opinfo_script(
    setup: Setup,
    result: CaseResult,
    seed: int,
    entry: OpEntry,
    references: OpSamples,
    head: OpSamples,
    tolerance: Tolerance,
) -> str:
    if head.failure:
        raise OpgaugeError(f"{result.id} ends its process on one of its samples, and opgauge cannot tell which")
    keys = usable_keys(references) & head.by_key.keys() - unsupported_keys(head)
    pairs = [(head.by_key[key], each) for key, each in references.by_key.items() if key in keys]
    for got, reference in sorted(pairs, key=lambda pair: sum(each.data.size for each in pair[1].outputs)):
        found = score_sample(entry, got, reference, tolerance)
        fault = found.fault if isinstance(found, Score) else None
        checks = [] if fault else list(_checks(entry, got, reference, tolerance, drift_limit_of(result)))
        if fault or checks:
            break
    else:
        raise OpgaugeError(f"{result.id} does not fail on this machine, or not every time")
    suite, shapes = setup.head.suite, [each.data.shape for each in reference.outputs]
    calling = _CALLING.format(
        name=entry.name,
        seed=seed,
        dtype=entry.dtype,
        index=got.index,
        device=suite.device,
        canonical="sample.output_process_fn_grad" * reference.has_free_signs,
        figure="to_numpy(each)[1]" if fault == "dtype" else "tuple(each.shape)",
        expected=list(reference.dtypes) if fault == "dtype" else shapes,
    )
    imports = [
        "import random",
        *sorted({f"import {kernel.call.partition(':')[0]}" for kernel in suite.kernels.values()}),
        "from torch.testing._internal.common_methods_invocations import op_db",
    ]
    function = "op.op" if entry.mode == "eager" else f'in_mode(op.op, "{entry.mode}")'
    source = CallSource(imports, f"lambda op, /, *args, **keywords: {function}(*args, **keywords)", "plain")
    lines, prelude = [*calling.splitlines(), *"".join(checks[:1]).splitlines()], setup.head.description.script
    script = write_script(script_title(setup, result), source, lines, prelude, fault, suite.timeout)
    if not is_proven(script, setup):
        raise OpgaugeError(f"{result.id} fails in opgauge's probe, but not in a script of its own")
    return script


def _checks(entry: OpEntry, got: Sample, reference: Sample, tolerance: Tolerance, most_ulp: float) -> Iterator[str]:
    for at, (expected, allowed) in enumerate(expected_of(entry, reference, tolerance)):
        errors = errors_of(got.outputs[at].data, expected)
        if check := worst_elements_check(f"out[{at}]", errors, np.fmin(allowed, expected.unit * most_ulp)):
            yield check
