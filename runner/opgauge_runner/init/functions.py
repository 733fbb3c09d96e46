"""What can be told of a function or a module class from its source."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_FRAMEWORK_CALL = re.compile(r"(np|numpy|torch|F|jnp|jax|paddle|scipy|special)(\.\w+)+")
_NO_ARRAYS = ("msg", "message", "text", "path", "name", "self", "ctx")


class Parameter(NamedTuple):
    name: str
    annotation: str = ""
    is_required: bool = True
    default: Any = None  # where it is a literal


@dataclass(frozen=True, eq=False)
class DefinedFunction:
    module: str
    name: str
    imports: frozenset[str]  # the top-level packages that its module needs
    parameters: tuple[Parameter, ...] | None = None  # None where they cannot be read
    positional: int = 0  # how many arguments it takes by position, at most
    compiled: bool = False
    constructor: tuple[Parameter, ...] | None = None  # of a module class, whose `forward` has the parameters
    documentation: str = field(default="", repr=False)
    only_calls: str | None = None  # the framework's function that it hands its arguments to
    parent: str | None = None  # the class of torch.nn that it extends

    @property
    def path(self) -> str:
        return f"{self.module}:{self.name}"

    @property
    def required(self) -> list[str]:
        return [each.name for each in self.parameters or () if each.is_required]


def words_of(name: str) -> list[str]:
    return [word for word in re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_") if word]


def imports_of(tree: ast.Module) -> frozenset[str]:
    names = [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom) and not node.level]
    return frozenset(name.partition(".")[0] for name in names)


def defined_in(tree: ast.Module, module: str) -> Iterator[DefinedFunction]:
    imports = imports_of(tree)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and _may_take_arrays(node):
            yield DefinedFunction(
                module,
                node.name,
                imports,
                _parameters(node),
                99 if node.args.vararg else len(node.args.posonlyargs + node.args.args),
                documentation=ast.get_docstring(node) or "",
                only_calls=_only_calls(node),
            )
        elif isinstance(node, ast.ClassDef) and (parent := _parent_of(node, tree)):
            methods = {each.name: _parameters(each)[1:] for each in node.body if isinstance(each, ast.FunctionDef)}
            if forward := methods.get("forward"):
                yield DefinedFunction(
                    module, node.name, imports, forward, len(forward), False, methods.get("__init__", ()), parent=parent
                )


def _parent_of(node: ast.ClassDef, tree: ast.Module) -> str | None:
    sources = [each for each in tree.body if isinstance(each, ast.ImportFrom) and each.module == "torch.nn"]
    imported = {alias.asname or alias.name: f"nn.{alias.name}" for each in sources for alias in each.names}
    names = (imported.get(name, name) for name in map(ast.unparse, node.bases))
    found = (re.fullmatch(r"(?:torch\.)?nn\.(?!Module|Sequential|Parameter)(\w+)", name) for name in names)
    return next((each[1] for each in found if each), None)


def literal(node: ast.expr | None) -> Any:
    """None where it is none."""
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node) if node else None
    return None


def _parameters(node: ast.FunctionDef) -> tuple[Parameter, ...]:
    given = node.args
    by_position = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(by_position) - len(given.defaults)) + [*given.defaults, *given.kw_defaults]
    return tuple(
        Parameter(each.arg, ast.unparse(each.annotation) if each.annotation else "", default is None, literal(default))
        for each, default in zip([*by_position, *given.kwonlyargs], defaults, strict=True)
    )


def _may_take_arrays(node: ast.FunctionDef) -> bool:
    """A Triton kernel takes pointers, and `log(message)` is no logarithm."""
    if any(ast.unparse(each).startswith(("triton.", "cuda.jit", "pytest.")) for each in node.decorator_list):
        return False
    first = next(iter(_parameters(node)), None)
    return not (first and (first.annotation in ("str", "int", "Path") or first.name in _NO_ARRAYS))


def _only_calls(node: ast.FunctionDef) -> str | None:
    match node.body[bool(ast.get_docstring(node)) :]:
        case [ast.Return(ast.Call() as call)] if not node.decorator_list:
            arguments = [*call.args, *(each.value for each in call.keywords)]
            is_plain = all(isinstance(each, ast.Name | ast.Starred) or literal(each) is not None for each in arguments)
            return called if is_plain and _FRAMEWORK_CALL.fullmatch(called := ast.unparse(call.func)) else None
    return None
