"""Guesses at what a function is called with, from its documentation's example or its parameters' names."""

import ast
import doctest
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from opgauge.numerics.formats import Shape
from opgauge_runner.init.functions import DefinedFunction, Parameter, literal

WIDTH = 64
_LEADING_SHAPES = ((17, WIDTH), (WIDTH, WIDTH), (2, 3, 24, WIDTH), (2, 17, WIDTH))
_VECTOR = re.compile(r"w|weights?|bias|gamma|beta|scales?|w_\w+|\w+_weight", re.IGNORECASE)
_SCALARS: dict[str, Any] = {
    r"eps\w*": 1e-5,
    r"dim|axis": -1,
    r"window\w*|kernel_size|radius": 5,
    r"n|kth|top_?k|n_\w+|num_\w+|order|ddof|steps?": 2,
    r"sigma|temperature|threshold|factor|limit|slope|softcap": 1.5,
    r"(is_|use_)\w+|causal|in_?place|training|keepdims?": False,
}
_BY_ANNOTATION = {"int": 3, "float": 0.5, "bool": False}
_PARENTS: dict[str, dict[str, Any]] = {
    **{name: {"normalized_shape": WIDTH} for name in ("LayerNorm", "RMSNorm")},
    **{name: {"dim": -1} for name in ("Softmax", "LogSoftmax", "Softmin")},
    "Linear": {"in_features": WIDTH, "out_features": 48},
    "BatchNorm1d": {"num_features": WIDTH},
    "GroupNorm": {"num_groups": 4, "num_channels": WIDTH},
}
_SIZE = re.compile(r"\w*(size|dim|width|features|channels|shape)|d_\w+|[a-z]", re.IGNORECASE)
_ARRAY_MAKER = re.compile(r"(torch|np|numpy|jnp)(\.random)?\.(rand|randn|random|ones|zeros)")
_SIDE_OF_IMAGES = 32  # an example's are too small to tell drift from chance


class SeenArguments(NamedTuple):
    shapes: tuple[Shape, ...]
    keywords: tuple[dict[str, Any], ...] = ()
    init: dict[str, Any] | None = None


def guesses(kernel: DefinedFunction) -> list[SeenArguments]:
    """The likeliest first."""
    init = None if kernel.constructor is None else _constructor_keywords(kernel)
    found = [*_documented(kernel)][:1]
    if found:
        found.insert(0, found[0]._replace(shapes=_enlarged(found[0].shapes)))
    needed = [each for each in kernel.parameters or () if each.is_required]
    count = next((place for place, each in enumerate(needed) if _scalar_for(each) is not None), len(needed))
    keywords = {each.name: _scalar_for(each) for each in needed[count:]}
    if count and None not in keywords.values():
        variants = _variants(keywords, kernel)
        for lead in _LEADING_SHAPES:
            is_vector = [_is_vector(needed, place) and lead[0] != WIDTH for place in range(count)]
            found.append(SeenArguments(tuple(lead[-1:] if each else lead for each in is_vector), variants))
    unique = [each for place, each in enumerate(found) if each not in found[:place]]
    return [each._replace(init=init) for each in unique]


def has_example(function: DefinedFunction) -> bool:
    return any(_documented(function))


def _is_vector(parameters: Sequence[Parameter], place: int) -> bool:
    name, before = parameters[place].name, parameters[place - 1].name
    return place > 0 and bool(_VECTOR.fullmatch(name) or (name.lower() == "b" and _VECTOR.fullmatch(before)))


def _scalar_for(parameter: Parameter) -> Any:
    if re.search(r"Tensor|[aA]rray", parameter.annotation) and not re.search(r"float|int", parameter.annotation):
        return None
    by_name = (value for names, value in _SCALARS.items() if re.fullmatch(names, parameter.name))
    by_annotation = (_BY_ANNOTATION.get(word) for word in re.findall(r"\w+", parameter.annotation))
    return next((each for each in (parameter.default, *by_name, *by_annotation) if each is not None), None)


def _variants(keywords: dict[str, Any], kernel: DefinedFunction) -> tuple[dict[str, Any], ...]:
    """A reduction over everything by default is tried along an axis too."""
    axes = [each.name for each in kernel.parameters or () if each.name in ("axis", "dim") and each[2:] == (False, None)]
    return (keywords, {axes[0]: -1}) if axes else (keywords,) if keywords else ()


def _constructor_keywords(kernel: DefinedFunction) -> dict[str, Any]:
    required = [each for each in kernel.constructor or () if each.is_required]
    sizes = {each.name: WIDTH if _SIZE.fullmatch(each.name) else _scalar_for(each) for each in required}
    return _PARENTS.get(str(kernel.parent), sizes)


def _documented(function: DefinedFunction) -> Iterator[SeenArguments]:
    """The calls among the `>>>` lines that give it freshly made arrays and literals alone."""
    names = [each.name for each in function.parameters or ()]
    values: dict[str, ast.expr] = {}
    for node in _example_nodes(function.documentation if f"{function.name}(" in function.documentation else ""):
        if isinstance(node, ast.Assign):
            values[ast.unparse(node.targets[0])] = node.value
        elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == function.name:
            given = dict(zip(names, node.args, strict=False)) | {str(each.arg): each.value for each in node.keywords}
            given = {name: values.get(ast.unparse(each), each) for name, each in given.items()}
            shapes = [_shape_of(given.get(name)) for name in names]
            count = [*shapes, None].index(None)
            keywords = {name: literal(each) for name, each in given.items() if name not in names[:count]}
            if count and None not in keywords.values():
                yield SeenArguments(tuple(filter(None, shapes[:count])), (keywords,) if keywords else ())


def _example_nodes(documentation: str) -> list[ast.AST]:
    with suppress(ValueError, SyntaxError):
        examples = doctest.DocTestParser().get_examples(documentation)
        return [node for each in examples for node in ast.walk(ast.parse(each.source))]
    return []


def _shape_of(node: ast.expr | None) -> Shape | None:
    if not (isinstance(node, ast.Call) and node.args and _ARRAY_MAKER.fullmatch(ast.unparse(node.func))):
        return None
    lengths = [literal(each) for each in node.args]
    shape = tuple(lengths[0] if isinstance(lengths[0], tuple | list) else lengths)
    return shape if shape and all(isinstance(each, int) and 0 < each <= 512 for each in shape) else None


def _enlarged(shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
    image = shapes[0][-2:] if len(shapes[0]) >= 4 else None
    larger = (_SIDE_OF_IMAGES, _SIDE_OF_IMAGES + 2)
    return tuple((*shape[:-2], *larger) if shape[-2:] == image else shape for shape in shapes)
