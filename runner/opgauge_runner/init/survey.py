"""The functions that a repository offers to Python, in Python and in compiled extensions."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".mm", ".pyx", ".rs")
_NOT_OURS = {"build", "dist", "node_modules", "site-packages", "target", "third_party", "thirdparty", "vendor"}
_NOT_KERNELS = re.compile(
    r"(tests?|testing|bench\w*|examples?|docs?|scripts|tools|setup|conftest|_?refs?|references?)|test_.*|.*_(test|ref)"
)
_LARGEST_FILE = 2**21
_EXTENSION_NAME = re.compile(r"(?:PyInit_|(?:PYBIND11|NB)_MODULE\(\s*)(\w+)")
# An entry of a method table, pybind11's and nanobind's def, and Cython's.
_EXPORT = re.compile(r'\{\s*"(\w+)"\s*,[^{}]*METH_|\bm\w*\s*\.def\(\s*"(\w+)"|^c?p?def (\w+)\(', re.MULTILINE)


class Function(NamedTuple):
    module: str
    name: str
    imports: frozenset[str]  # the top-level packages that its module needs
    required: tuple[str, ...] | None = None  # its parameters without a default; None where they cannot be read
    positional: int = 0  # how many arguments it takes by position, at most
    compiled: bool = False


@dataclass
class Survey:
    root: Path
    functions: list[Function] = field(default_factory=list)
    tests: dict[Path, str] = field(default_factory=dict)  # their texts
    own_modules: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    has_compiled_sources: bool = False
    needs_installing: bool = False  # a package lies where the import path does not reach


def survey(root: Path) -> Survey:
    found = Survey(root)
    extensions = _declared_extensions(root)
    for path in _files(root):
        relative, text = path.relative_to(root), path.read_text(encoding="utf-8-sig", errors="replace")
        if re.fullmatch(r"test_.*\.py|.*_test\.py", path.name):
            found.tests[relative] = text
        if any(_NOT_KERNELS.fullmatch(part) for part in relative.with_suffix("").parts):
            continue
        module = _module_name(found, path)
        if path.suffix != ".py":
            found.has_compiled_sources = True
            found.functions += _compiled_functions(text, path, module, extensions)
        elif all(map(str.isidentifier, module.split("."))) and (tree := _parsed(text)):
            found.own_modules.add(module.partition(".")[0])
            found.imports |= _imports(tree)
            found.functions += _python_functions(tree, module, is_package=path.stem == "__init__")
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


def _module_name(found: Survey, path: Path) -> str:
    root, top = found.root, path.parent
    while top != root and (top / "__init__.py").exists():
        top = top.parent
    if top not in (root, root / "src"):
        if top != path.parent and is_installable(root):
            found.needs_installing = True
        else:
            top = root / "src" if path.is_relative_to(root / "src") else root
    return ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")


def is_installable(root: Path) -> bool:
    project = root / "pyproject.toml"
    declared = project.is_file() and re.search(rb"^\[(project|build-system)\]", project.read_bytes(), re.MULTILINE)
    return bool(declared) or (root / "setup.py").exists()


def _parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _imports(tree: ast.Module) -> frozenset[str]:
    names = [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom) and not node.level]
    return frozenset(name.partition(".")[0] for name in names)


def _python_functions(tree: ast.Module, module: str, *, is_package: bool) -> Iterator[Function]:
    imports = _imports(tree)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and _may_take_arrays(node):
            arguments = node.args
            by_position = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
            required = by_position[: len(by_position) - len(arguments.defaults)]
            named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
            required += [each.arg for each, default in named if default is None]
            yield Function(module, node.name, imports, tuple(required), 99 if arguments.vararg else len(by_position))
        elif is_package and isinstance(node, ast.ImportFrom) and _is_from_extension(node, module):
            yield from (Function(module, each.asname or each.name, imports, compiled=True) for each in node.names)


def _is_from_extension(node: ast.ImportFrom, package: str) -> bool:
    """Macros can hide an extension's functions from a reader, but not from the package that offers them."""
    own = node.level or (node.module or "").startswith(f"{package}.")
    return bool(own and (node.module or "").rpartition(".")[2].startswith("_"))


def _may_take_arrays(node: ast.FunctionDef) -> bool:
    """A Triton kernel takes pointers, and `log(message)` is no logarithm."""
    if any(ast.unparse(each).startswith(("triton.", "cuda.jit")) for each in node.decorator_list):
        return False
    first = next(iter((*node.args.posonlyargs, *node.args.args)), None)
    kind = ast.unparse(first.annotation) if first and first.annotation else ""
    return kind not in ("str", "int", "Path") and not (
        first and first.arg in ("msg", "message", "text", "path", "name")
    )


def _declared_extensions(root: Path) -> list[str]:
    """The module names in the build's Extension(...) calls and ext-modules."""
    files = [root / name for name in ("setup.py", "pyproject.toml") if (root / name).is_file()]
    text = "".join(file.read_text(encoding="utf-8", errors="replace") for file in files)
    return re.findall(
        r"""(?:Extension\(\s*(?:name\s*=\s*)?|\{\s*name\s*=\s*|ext-modules\]\]\s*name\s*=\s*)["']([\w.]+)""", text
    )


def _compiled_functions(text: str, path: Path, module: str, declared: list[str]) -> Iterator[Function]:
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
    imports = frozenset(["torch" if re.search(r"#include\s*[<\"](torch|ATen)/", text) else "numpy"])
    yield from (Function(name, "".join(export), imports, compiled=True) for export in _EXPORT.findall(text))
