"""The Python files of a revision that a module imports, or could on another path."""

import ast
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

# Code with these may load any file.
_DYNAMIC = re.compile(
    r"\b(importlib|__import__|runpy|pkgutil|exec|eval|sys\.path|sys\.modules|subprocess|cpp_extension|ctypes|entry_points)\b(?!\(\))|\bopen\(|read_text"
)


class Imports:
    def __init__(self, folders: Sequence[Path]) -> None:
        """`folders` are those that the revision is imported from."""
        self._folders = folders
        self._direct = cache(self._read)

    def reach(self, module: str) -> set[Path] | None:
        """None where there is any doubt: the module is not among the files, or something in reach imports by name."""
        pending, found = self._files(self._folders, module), set()
        while pending:
            if (file := pending.pop()) not in found:
                found.add(file)
                if (direct := self._direct(file)) is None:
                    return None
                pending += direct
        return found or None

    def _read(self, file: Path) -> list[Path] | None:
        try:
            source = file.read_bytes()
            tree = ast.parse(source)
        except (SyntaxError, ValueError):
            return None
        if _DYNAMIC.search(ast.unparse(tree)):
            return None
        found = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                found += [each for alias in node.names for each in self._files(self._folders, alias.name)]
            elif isinstance(node, ast.ImportFrom):
                folders = file.parents[node.level - 1 : node.level] if node.level else self._folders
                found += [
                    each for alias in node.names for each in self._files(folders, f"{node.module or ''}.{alias.name}")
                ]
        return found

    def _files(self, folders: Sequence[Path], module: str) -> list[Path]:
        """Those of the module and of the packages above it, in every folder that has any."""
        found: list[Path] = []
        for folder in folders:
            for part in filter(None, module.split(".")):
                found += folder.glob("*.py") if part == "*" else [folder / f"{part}.py", folder / part / "__init__.py"]
                folder = folder / part
        return [file for file in found if file.is_file()]
