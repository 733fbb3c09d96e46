"""Which of a repository's functions compute catalogue ops."""

import re
from collections.abc import Iterable

from opgauge.catalogue.ops import CATALOGUE
from opgauge_runner.init.functions import DefinedFunction, words_of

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


def is_manner(word: str, packages: Iterable[str] = ()) -> bool:
    """A library often puts its own name before its kernels'."""
    return bool(_MANNER.fullmatch(word)) or any(word in words_of(package)[:1] for package in packages)


def op_named(name: str, packages: Iterable[str] = ()) -> str | None:
    words = words_of(name)
    for letters in ("".join(words), "".join(word for word in words if not is_manner(word, packages))):
        if _BY_LETTERS.get(letters) in CATALOGUE and not name.startswith("_") and not name.endswith("_"):
            return _BY_LETTERS[letters]
    return None


def why_not_callable(name: str, function: DefinedFunction) -> str | None:
    """As the catalogue's op of that name."""
    op = CATALOGUE[name]
    if function.parameters is None:
        return None
    arity = len(op.inputs)
    if function.positional < arity:
        return f"{name} has {arity} inputs, and this takes {function.positional}"
    if unknown := [each for each in function.required[arity:] if each not in op.keywords]:
        return f"it needs {', '.join(unknown)}, which {name} does not have; a small wrapper would do"
    return None
