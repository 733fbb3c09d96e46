"""The statements of a Python file, as far as is needed to say whether a line ran."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

_COMPILERS = ("jit", "njit", "compile", "script", "vectorize", "guvectorize", "kernel")


class Statement(NamedTuple):
    lines: range  # without those of the statements inside it
    at_import: bool | None  # it runs when the file is imported; None where that depends on a condition
    compiled_in: ast.FunctionDef | None  # the function around it that a decorator compiles
    has_branches: bool  # a branch of it that is never taken is worth telling


def statements_by_line(source: str) -> dict[int, Statement]:
    """Blank lines, comments and docstrings have none. Raises SyntaxError."""
    found: dict[int, Statement] = {}

    def visit(body: Sequence[ast.AST], at_import: bool | None, compiled_in: ast.FunctionDef | None) -> None:
        for node in body:
            if isinstance(node, ast.match_case):
                visit(node.body, at_import, compiled_in)
                continue
            assert isinstance(node, ast.stmt | ast.ExceptHandler)
            if isinstance(node, ast.Global | ast.Nonlocal) or (
                isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            ):
                continue
            inner = [
                each
                for each in ast.iter_child_nodes(node)
                if isinstance(each, ast.stmt | ast.ExceptHandler | ast.match_case)
            ]
            first = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
            starts = [each.pattern.lineno if isinstance(each, ast.match_case) else each.lineno for each in inner]
            body_at = min(starts, default=(node.end_lineno or first) + 1)
            is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            own = Statement(
                range(first, max(body_at, node.lineno + 1)),
                at_import,
                compiled_in,
                not isinstance(node, ast.Assert | ast.While | ast.With | ast.ExceptHandler),
            )
            found.update(dict.fromkeys(own.lines, own))
            is_compiled = isinstance(node, ast.FunctionDef) and any(
                _name_of(each) in _COMPILERS for each in node.decorator_list
            )
            within = False if is_function else at_import if isinstance(node, ast.ClassDef) or not at_import else None
            visit(inner, within, node if is_compiled and isinstance(node, ast.FunctionDef) else compiled_in)

    visit(ast.parse(source).body, True, None)
    texts = source.split("\n")
    return {line: each for line, each in found.items() if texts[line - 1].strip()[:1] not in ("", "#")}


def _name_of(decorator: ast.expr) -> str:
    return ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator).rpartition(".")[2]
