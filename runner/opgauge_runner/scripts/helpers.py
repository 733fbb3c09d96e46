"""Those of opgauge's own functions that a reproducer carries as source."""

import ast
import inspect
from functools import cache

from opgauge.calls import invariants, naming
from opgauge.numerics import directions, distributions
from opgauge_runner.probe import module_calls, oracle, sampling, untrusted
from opgauge_runner.probe.backends import triton_tuning
from opgauge_runner.probe.models import alone


@cache
def _sources() -> dict[str, str]:
    sources = {"complaint": inspect.getsource(oracle.complaint).strip()}
    in_probes = (sampling, module_calls, untrusted, triton_tuning, alone)
    for module in (naming, distributions, directions, invariants, *in_probes):
        whole = inspect.getsource(module)
        for node in ast.parse(whole).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                sources[node.name] = str(ast.get_source_segment(whole, node))
            elif isinstance(node, ast.Assign):
                names = [
                    each.id for each in ast.walk(node.targets[0]) if isinstance(each, ast.Name) and each.id.isupper()
                ]
                sources |= dict.fromkeys(names, ast.unparse(node))
    return sources


def helpers_for(text: str) -> list[str]:
    """The source of the definitions that the text uses, and of those that they use."""
    sources, used, pending = _sources(), set[str](), [text]
    while pending:
        names = {each.id for each in ast.walk(ast.parse(pending.pop())) if isinstance(each, ast.Name)}
        for name in names & sources.keys() - used:
            used.add(name)
            pending.append(sources[name])
    return list(dict.fromkeys(source for name, source in sources.items() if name in used))
