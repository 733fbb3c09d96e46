"""Importing a Python file where it lies, with other values for some of its top-level names.

A check copies this module beside its suite, so it imports the standard library alone.
"""

from __future__ import annotations

import ast
import sys
import types
import zlib
from collections.abc import Mapping
from pathlib import Path


def bound_names(statement: ast.AST) -> set[str]:
    """The module's names that a top-level statement binds."""
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return {statement.name}
    if isinstance(statement, ast.alias):
        return {statement.asname or statement.name.partition(".")[0]}
    if isinstance(statement, ast.Name):
        return {statement.id} if isinstance(statement.ctx, ast.Store) else set()
    return {name for child in ast.iter_child_nodes(statement) for name in bound_names(child)}


def load(path: str, overrides: Mapping[str, str]) -> types.ModuleType:
    """Each override, which is source, is assigned right after every statement that binds its name."""
    tree, body = ast.parse(Path(path).read_bytes(), path), []
    for statement in tree.body:
        body.append(statement)
        for name in sorted(bound_names(statement) & set(overrides)):
            body += ast.parse(f"{name} = {overrides[name]}").body
    tree.body = body
    # Both files may be called model.py.
    module = types.ModuleType(f"checked_{zlib.crc32(path.encode()):08x}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(path).parent))
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    return module
