"""The parts of a reproducer for a fault that one plain call does not show."""

import ast
import textwrap
from collections.abc import Sequence
from importlib import resources

from opgauge.cases.trial import Trial
from opgauge_runner.probe import messages
from opgauge_runner.repro.calling import calling_lines, operand_lines

_GUARDS = {
    "numpy": ("NumpyGuards", ["guards.py"]),
    "torch": ("TorchGuards", ["guards.py", "backends/torch_guards.py"]),
}
_OPCHECK = ("OpcheckGuards", ["guards.py", "backends/torch_opcheck.py"])
_GUARDED = """
def guarded(main=main, plain=to_native):
    global to_native
    guards = {guards}()
    to_native = lambda array, dtype: guards.around(plain(array, dtype), "an input")
    with guards.allocations():
        found = main()
    return (guards.damage() or [None, found])[1]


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


def guards(framework: str, *, opcheck: bool = False) -> list[str]:
    """Source that has `main` run as in the probe, with poison and guard bands. Empty where there are none."""
    if framework not in _GUARDS and not opcheck:
        return []
    name, files = _OPCHECK if opcheck else _GUARDS[framework]
    modules = [resources.files("opgauge_runner.probe").joinpath(file).read_text(encoding="utf-8") for file in files]
    return [*map(_without_own_imports, modules), _GUARDED.format(guards=name)]


def _without_own_imports(source: str) -> str:
    _, *statements = ast.parse(source).body
    own = ("__future__", "opgauge")
    kept = (each for each in statements if not (isinstance(each, ast.ImportFrom) and str(each.module).startswith(own)))
    return "\n\n".join(map(ast.unparse, kept))


def earlier_calls(calls: Sequence[tuple[Trial, messages.CallSource]]) -> list[str]:
    """Source that makes these calls before `main`. Each comes with the probe's description of it."""
    functions = []
    for number, (trial, function) in enumerate(calls):
        lines = [
            *function.imports,
            f"call = {function.source}",
            *operand_lines(trial),
            *calling_lines(trial, function.form),
        ]
        functions.append(f"def earlier{number}():  # {trial.case.id}\n" + textwrap.indent("\n".join(lines), "    "))
    return [*functions, _AFTER.format(names=", ".join(f"earlier{number}" for number in range(len(calls))))]
