"""The functions that a repository offers to Python, in Python and in compiled extensions."""

import ast
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opgauge_runner.init.functions import DefinedFunction, defined_in, imports_of
from opgauge_runner.revisions.packages import USUAL_FOLDERS

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".mm", ".pyx", ".rs")
_NOT_OURS = {"build", "dist", "node_modules", "site-packages", "target", "third_party", "thirdparty", "vendor"}
_ELSEWHERE = re.compile(r"bench\w*|examples?|docs?|scripts|tools|setup|conftest|versioneer|_version")
_PLAIN = re.compile(
    r"_?(tests?|testing|refs?|references?|slow|naive|plain|baselines?|golden|fallbacks?)|(test|ref)_.*|.*_(test|refs?)"
)
_LARGEST_FILE = 2**21
_EXTENSION_NAME = re.compile(r"(?:PyInit_|(?:PYBIND11|NB)_MODULE\(\s*)(\w+)")
# An entry of a method table, pybind11's and nanobind's def, and Cython's.
_EXPORT = re.compile(r'\{\s*"(\w+)"\s*,[^{}]*METH_|\bm\w*\s*\.def\(\s*"(\w+)"|^c?p?def (\w+)\(', re.MULTILINE)


@dataclass
class Survey:
    root: Path
    functions: list[DefinedFunction] = field(default_factory=list)
    tests: dict[Path, str] = field(default_factory=dict)  # their texts
    own_modules: set[str] = field(default_factory=set)
    folders: dict[str, Path] = field(default_factory=dict)  # that each top-level module is imported from
    imports: Counter[str] = field(default_factory=Counter)  # how many modules need each package
    mentions: Counter[str] = field(default_factory=Counter)  # how many files call each name
    compiled_sources: set[str] = field(default_factory=set)  # their suffixes


def survey(root: Path) -> Survey:
    found = Survey(root)
    extensions = _declared_extensions(root)
    for path in _files(root):
        relative, text = path.relative_to(root), path.read_text(encoding="utf-8-sig", errors="replace")
        parts = relative.with_suffix("").parts
        if any(_ELSEWHERE.fullmatch(part) for part in parts):
            continue
        folder, module = _import_name(root, path)
        is_plain = any(_PLAIN.fullmatch(part) for part in parts)
        if path.suffix != ".py":
            if not is_plain:
                found.compiled_sources.add(path.suffix)
                found.functions += _compiled_functions(text, path, module, extensions)
            continue
        if not (tree := _parsed(text)):
            continue
        functions = list(defined_in(tree, module)) if all(map(str.isidentifier, module.split("."))) else []
        found.folders.setdefault(module.partition(".")[0], folder)
        found.mentions.update(set(re.findall(r"(\w+)\(", text)))
        if re.fullmatch(r"test_.*|.*_test", path.stem):
            found.tests[relative] = text
        elif not is_plain:
            found.own_modules.add(module.partition(".")[0])
            found.imports.update(imports_of(tree))
            found.functions += [*functions, *_from_extensions(tree, module, path)]
    found.own_modules |= {function.module.partition(".")[0] for function in found.functions}
    return found


def _files(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _NOT_OURS or Path(folder, name, "pyvenv.cfg").exists())
        )
        for path in (Path(folder, name) for name in sorted(names) if name.endswith((".py", *_COMPILED))):
            if path.is_file() and path.stat().st_size <= _LARGEST_FILE:
                yield path


def _import_name(root: Path, path: Path) -> tuple[Path, str]:
    """The folder that the file is imported from, relative to the root, and its module's name from there."""
    top = path.parent
    while top != root and (top / "__init__.py").exists() and top != root / "src":
        top = top.parent
    if usual := next((root / each for each in USUAL_FOLDERS[1:] if top.is_relative_to(root / each)), None):
        # A package need not have an __init__.py, but lib/ may be a package itself.
        top = usual if top == path.parent or usual.name == "src" else top
    elif top == path.parent and not re.fullmatch(r"tests?", top.name):
        top = root
    return top.relative_to(root), ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")


def _parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _from_extensions(tree: ast.Module, package: str, path: Path) -> Iterator[DefinedFunction]:
    """Macros can hide an extension's functions from a reader, but not from the package that offers them."""
    for node in tree.body if path.stem == "__init__" else ():
        if (
            isinstance(node, ast.ImportFrom)
            and node.module
            and (node.level == 1 or node.module.startswith(f"{package}."))
        ):
            place = path.parent.joinpath(*node.module.removeprefix(f"{package}.").split("."))
            if not (place.is_dir() or place.with_suffix(".py").exists()):
                names = (each.asname or each.name for each in node.names)
                yield from (DefinedFunction(package, name, imports_of(tree), compiled=True) for name in names)


def _declared_extensions(root: Path) -> list[str]:
    """The module names in the build's Extension(...) calls and ext-modules."""
    files = [root / name for name in ("setup.py", "pyproject.toml") if (root / name).is_file()]
    text = "".join(file.read_text(encoding="utf-8", errors="replace") for file in files)
    return re.findall(
        r"""(?:Extension\(\s*(?:name\s*=\s*)?|\{\s*name\s*=\s*|ext-modules\]\]\s*name\s*=\s*)["']([\w.]+)""", text
    )


def _compiled_functions(text: str, path: Path, module: str, declared: list[str]) -> Iterator[DefinedFunction]:
    found = _EXTENSION_NAME.search(text)
    if found is None and path.suffix != ".pyx":
        return
    short = found[1] if found else path.stem
    if short == "TORCH_EXTENSION_NAME":
        if len(declared) != 1:
            return
        short = declared[0]
    package = module.rpartition(".")[0] if (path.parent / "__init__.py").exists() else ""
    name = next((each for each in declared if f".{each}".endswith(f".{short}")), f"{package}.{short}".lstrip("."))
    framework = "torch" if re.search(r"#include\s*[<\"](torch|ATen)/", text) else "numpy"
    imports = frozenset([framework, *["cuda"] * (path.suffix == ".cu")])
    yield from (DefinedFunction(name, "".join(export), imports, compiled=True) for export in _EXPORT.findall(text))
