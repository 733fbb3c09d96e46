"""Which of a repository's functions compute catalogue ops."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from opgauge.catalogue.ops import CATALOGUE
from opgauge_runner.init.survey import Function

_OTHER_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
    "power": "pow",
    "absolute": "abs",
    "mm": "matmul",
    "gemm": "matmul",
    "swish": "silu",
    "expit": "sigmoid",
    "amax": "max",
    "amin": "min",
    "variance": "var",
    "cumsum": "cumulative_sum",
    "cumprod": "cumulative_prod",
    "clamp": "clip",
}
_BY_LETTERS = {name.replace("_", ""): op for name, op in (_OTHER_NAMES | {op: op for op in CATALOGUE}).items()}
# Words that say how an op is computed, not what it is.
_MANNER = re.compile(
    r"fast|fused|my|custom|stable|online|tiled|blocked|approx|opt|optimi[sz]ed|simd|avx\d*|neon|vec|vector|reduce"
    r"|kernel|op|impl|fn|func|forward|fwd|c|cpp|cpu|cuda|gpu|npu|triton|native|f32|fp32|float32|v\d+"
)


class Match(NamedTuple):
    name: str  # in the suite file
    op: str
    function: Function
    obstacle: str | None  # why it cannot be called as it is


def op_named(name: str) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower().split("_")
    for letters in ("".join(words), "".join(word for word in words if not _MANNER.fullmatch(word))):
        if _BY_LETTERS.get(letters) in CATALOGUE and not name.startswith("_") and not name.endswith("_"):
            return _BY_LETTERS[letters]
    return None


def match_functions(functions: Iterable[Function]) -> list[Match]:
    found = [(op, function) for function in functions if (op := op_named(function.name))]
    # An extension's function is usually raw, and meant to be reached through the Python that wraps it.
    found.sort(key=lambda each: (each[1].required is None, each[1].name != each[0], each[1].module.count(".")))
    matches: dict[str, Match] = {}
    for op, function in found:
        if function.compiled and any(match.op == op and not match.obstacle for match in matches.values()):
            continue
        names = (op, function.name, f"{function.module.replace('.', '_')}_{function.name}")
        if name := next((each for each in names if each not in matches), None):
            matches[name] = Match(name, op, function, _obstacle(op, function))
    return sorted(matches.values(), key=lambda match: (match.op, match.name))


def _obstacle(name: str, function: Function) -> str | None:
    op = CATALOGUE[name]
    if function.required is None:
        return None
    arity = len(op.inputs)
    if function.positional < arity:
        return f"{name} has {arity} inputs, and this takes {function.positional}"
    if unknown := [each for each in function.required[arity:] if each not in op.keywords]:
        return f"it needs {', '.join(unknown)}, which {name} does not have; a small wrapper would do"
    return None
