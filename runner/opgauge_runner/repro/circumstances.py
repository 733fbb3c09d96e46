"""The parts of a reproducer for a fault that one plain call does not show."""

import ast
import textwrap
from collections.abc import Sequence
from importlib import resources

from opgauge.records import Score
from opgauge.suite.huge import is_huge, repeated_operands
from opgauge_runner.probe.backends.base import input_names
from opgauge_runner.probe.wire import Message
from opgauge_runner.probe_client.outcomes import Trial
from opgauge_runner.repro.script import operand_lines, upstream_lines

_GUARDS = {
    "numpy": ("NumpyGuards", ["guards.py"]),
    "torch": ("TorchGuards", ["guards.py", "backends/torch_guards.py"]),
}
_GUARDED = """
def guarded(main=main, plain=to_native):
    global to_native
    guards = {guards}()
    to_native = lambda array, dtype: guards.around(plain(array, dtype), "an input")
    with guards.allocations():
        found = main()
    return guards.damage() or found


main = guarded
"""
REPEATED = """
def repeated(main=main):
    import time

    deadline = time.monotonic() + 10
    for count in range(1, 20_001):
        if found := main():
            return f"on call {count}: {found}"
        if time.monotonic() > deadline:
            break


main = repeated
"""
_AFTER = """
def in_sequence(main=main):
    for earlier in [{names}]:
        earlier()
    return main()


main = in_sequence
"""
_BACKWARD_TWICE = """\
leaves = [each.requires_grad_() for each in [{wanted}]]
outputs = call({arguments})
outputs = outputs if isinstance(outputs, (tuple, list)) else [outputs]
pairs = [(y, upstream(at, y.shape).to(y.dtype)) for at, y in enumerate(outputs) if y.requires_grad]
ends, seeds = map(list, zip(*pairs))
backward = lambda: [each.clone() for each in torch.autograd.grad(ends, leaves, seeds, True, materialize_grads=True)]
snapshot = lambda tensors: [to_numpy(each)[0].tobytes() for each in tensors]
seeds_before, ends_before, first = snapshot(seeds), snapshot(ends), backward()
if snapshot(seeds) != seeds_before:
    return "the upstream gradient was changed"
if snapshot(ends) != ends_before:
    return "the backward pass changed the output"
if not all(torch.allclose(one, other, rtol=0.05, atol=0.01 * float(one.abs().max()), equal_nan=True)
           for one, other in zip(first, backward())):
    return "a second backward pass gives another gradient"
"""


def is_aliasing(head: Score | None) -> bool:
    return bool(head and head.fault == "mutation" and "earlier call" in (head.symptom or ""))


def needs_guards(head: Score | None) -> bool:
    return bool(head and head.fault == "mutation" and "of a buffer" in (head.symptom or ""))


def guards(framework: str) -> list[str]:
    """Source that has `main` run as in the probe, with poison and guard bands. Empty where there are none."""
    if framework not in _GUARDS:
        return []
    name, files = _GUARDS[framework]
    modules = [resources.files("opgauge_runner.probe").joinpath(file).read_text(encoding="utf-8") for file in files]
    return [*map(_without_own_imports, modules), _GUARDED.format(guards=name)]


def _without_own_imports(source: str) -> str:
    _, *statements = ast.parse(source).body
    own = ("__future__", "opgauge_runner")
    kept = (each for each in statements if not (isinstance(each, ast.ImportFrom) and str(each.module).startswith(own)))
    return "\n\n".join(map(ast.unparse, kept))


def earlier_calls(calls: Sequence[tuple[Trial, Message]]) -> list[str]:
    """Source that makes these calls before `main`. Each comes with the probe's description of it."""
    functions = []
    for number, (trial, function) in enumerate(calls):
        case, arguments = trial.case, ", ".join(input_names(len(trial.case.operands)))
        lines = [*function["imports"], f"call = {function['source']}", *operand_lines(trial)]
        if case.gradient:
            lines += upstream_lines(trial, function["output_shapes"])
            lines.append(f"gradients(call, [{arguments}], {list(case.gradient)}, upstream)")
        else:
            lines.append(f"call({arguments}{', None' * (function['form'] == 'out')})")
        functions.append(f"def earlier{number}():  # {case.id}\n" + textwrap.indent("\n".join(lines), "    "))
    return [*functions, _AFTER.format(names=", ".join(f"earlier{number}" for number in range(len(calls))))]


def calling(trial: Trial, function: Message, head: Score | None) -> list[str] | None:
    """The lines of `main` after its operands, where the fault needs other calls than the case's own.

    They return the complaint themselves, or else define `results`.
    """
    case, names = trial.case, input_names(len(trial.case.operands))
    arguments, symptom = ", ".join(names), (head and head.symptom) or ""
    if is_huge(case):
        return _repeated_rows(trial, function)
    if is_aliasing(head):
        snapshot = "[to_numpy(each)[0].tobytes() for each in (first if isinstance(first, (tuple, list)) else [first])]"
        complaint = f'return "the second call changed the first one\'s output" if before != {snapshot} else None'
        second = [*operand_lines(trial, 1), f"call({arguments})"]
        return [f"first = call({arguments})", f"before = {snapshot}", *second, complaint]
    if head and head.wrapped and not head.fault:
        return [f'return "the result is wrapped" if isinstance(call({arguments}), (tuple, list)) else None']
    if head and head.fault == "mutation" and ("backward" in symptom or "upstream" in symptom):
        twice = _BACKWARD_TWICE.format(wanted=", ".join(names[index] for index in case.gradient), arguments=arguments)
        return [*upstream_lines(trial, function["output_shapes"]), *twice.splitlines(), "return None"]
    return None


def _repeated_rows(trial: Trial, function: Message) -> list[str]:
    case, names = trial.case, input_names(len(trial.case.operands))
    block = case.shapes[0][0]
    times, arguments = case.options["rows"] // block, ", ".join(names)
    lines = [
        f"times = lambda x: ({times}, *[1] * (x.ndim - 1))",
        'tall = lambda x: x.repeat(times(x)) if hasattr(x, "detach") else np.tile(x, times(x))',
        *(f"{names[index]} = tall({names[index]})" for index in repeated_operands(case)),
    ]
    if case.gradient:
        lines += upstream_lines(trial, function["output_shapes"])
        whole = f"gradients(call, [{arguments}], {list(case.gradient)}, lambda *which: tall(upstream(*which)))"
    else:
        whole = f"call({arguments})"
    return [
        *lines,
        f"whole = {whole}",
        f"results = [each[-{block}:] for each in (whole if isinstance(whole, (tuple, list)) else [whole])]",
    ]
