"""The parts of a reproducer for a kernel with a baseline or a validator."""

import ast
import inspect
import re
from collections.abc import Sequence

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.verdicts import distributions
from opgauge_runner.probe import signatures, untrusted
from opgauge_runner.probe.backends.base import input_names
from opgauge_runner.probe.functions import keyword_sources
from opgauge_runner.probe.wire import Message
from opgauge_runner.scoring import directions


def has_no_expected_values(case: Case) -> bool:
    return bool(case.op.validator or (case.op.signature and case.op.signature.random))


def validating(case: Case, validator: str) -> list[str]:
    """The last lines of `main`, which has the kernel's `results`."""
    assert case.op.signature is not None
    module, _, name = validator.partition(":")
    first, dot, rest = name.partition(".")
    names = ", ".join(input_names(len(case.operands)))
    arguments = ", ".join([case.op.signature.arguments, *keyword_sources(dict(case.all_keywords))])
    return [
        f"from {module} import {first} as validator",
        f"[{names}] = [to_numpy(each)[0] for each in [{names}]]",
        f"return complaint(validator{dot}{rest}, [to_numpy(each)[0] for each in results], {arguments})",
    ]


def comparing_distributions(case: Case, baseline: Message) -> list[str]:
    """Likewise. `baseline` is the probe's description of the baseline's call."""
    eps = dtypes.precision(case.dtype).eps if dtypes.is_inexact(case.dtype) else 0
    return [
        *(line.replace(" as kernel", " as baseline") for line in baseline["imports"] if " as kernel" in line),
        "plain = " + re.sub(r"(?<![\w.])kernel(?=[.(])", "baseline", baseline["source"]),
        f"for pair in zip(results, plain({', '.join(input_names(len(case.operands)))})):",
        f"    if found := difference(*(to_numpy(each)[0].astype(float) for each in pair), {eps}):",
        "        return found[1]",
    ]


def holding_to_decibels(expected: Sequence[str], least: float) -> list[str]:
    """Likewise, for a lossy op. `expected` is the source of each output's array."""
    return [
        f"for result, expected in zip(results, [{', '.join(expected)}]):",
        "    ratio = 10 * np.log10(np.sum(abs(expected) ** 2) / np.sum(abs(to_numpy(result)[0] - expected) ** 2))",
        f"    if not ratio >= {least:.2f} and expected.any():",
        f'        return f"a signal-to-noise ratio of {{ratio:.1f}} dB, expected at least {least:.1f}"',
    ]


def helpers_for(text: str) -> Sequence[str]:
    """The source of opgauge's own definitions that the text uses, and of those that they use."""
    sources = {}
    for module in (signatures, untrusted, distributions, directions):
        whole = inspect.getsource(module)
        for node in ast.parse(whole).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                sources[node.name] = str(ast.get_source_segment(whole, node))
            elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper():
                sources[ast.unparse(node.targets[0])] = ast.unparse(node)
    used: dict[str, str] = {}
    pending = [text]
    while pending:
        names = {each.id for each in ast.walk(ast.parse(pending.pop())) if isinstance(each, ast.Name)}
        for name in names & sources.keys() - used.keys():
            used[name] = sources[name]
            pending.append(sources[name])
    return [source for name, source in sources.items() if name in used]
