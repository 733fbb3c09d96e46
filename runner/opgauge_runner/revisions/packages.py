"""Which Python packages a checkout holds, wherever in it they lie."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

# Where projects keep their own packages, as against copies of other people's.
USUAL_FOLDERS = (".", "src", "python", "lib")
_PYTHON = (".py", ".pyx", ".so")
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".rs")
_DEFINITION = re.compile(rb"^(?:def|class) +(\w+)", re.MULTILINE)
_PROJECT_NAME = re.compile(r"""^\s*(?:setup\()?name\s*=\s*["']?([\w.-]+)""", re.MULTILINE)


class Checkout:
    def __init__(self, root: Path, ignored: Collection[Path] = ()) -> None:
        self.root, self._ignored = root, {root / each for each in ignored}

    def folder_with(self, module: str, file: Path) -> Path | None:
        """The folder to import from, relative to the root, if the checkout has its own copy of what lies in `file`."""
        parts = tuple(module.split("."))
        loaded = file.parent if _stem(file) == "__init__" else file
        for own in self._by_name.get(parts[-1], ()):
            folder = own.relative_to(self.root)
            if (*folder.parts[:-1], parts[-1])[-len(parts) :] != parts:
                continue
            folder = folder.parents[len(parts) - 1]
            is_usual = str(folder) in USUAL_FOLDERS
            if not is_usual and (self.root / folder / "__init__.py").exists():
                continue  # as in mylib/backends/torch, which is no copy of torch
            if (is_usual and (own.suffix == ".py" or (own / "__init__.py").exists())) or _are_alike(own, loaded):
                return folder
        return None

    def has_module(self, name: str) -> bool:
        return name in self._by_name

    @cached_property
    def project_names(self) -> set[str]:
        """What the project may be installed as."""
        folders = [self.root / each for each in USUAL_FOLDERS]
        names = {file.parent.name for folder in folders for file in folder.glob("*/__init__.py")}
        for file in (folder / name for folder in folders for name in ("pyproject.toml", "setup.cfg", "setup.py")):
            if file.is_file():
                text = file.read_text(errors="replace")
                names.update(_PROJECT_NAME.findall(text[max(text.find("[project]"), text.find("setup("), 0) :])[:1])
        return set(map(canonicalize_name, names))

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for parent, folders, files in os.walk(self.root):
            folders[:] = sorted(name for name in folders if name != ".git")
            for name in (*folders, *(name for name in files if name.endswith(_PYTHON + _COMPILED))):
                if (path := Path(parent, name)) not in self._ignored and path / "__init__.py" not in self._ignored:
                    found[_stem(path)].append(path)
        return found


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


def _are_alike(own: Path, loaded: Path) -> bool:
    """Whether they are two versions of one thing. benchmarks/numpy.py shares only its name with NumPy."""
    if not own.is_dir() and not loaded.is_dir() and loaded.suffix == ".so":
        return True
    if own.suffix in _COMPILED:
        return False
    ours, theirs = _modules_in(own), _modules_in(loaded)
    if ours and theirs:
        return 2 * len(ours & theirs) >= min(len(ours), len(theirs))
    if own.is_dir() and not ours and not (own / "__init__.py").exists():
        return False
    defined, also_defined = _definitions(own), _definitions(loaded)
    return bool(defined & also_defined) or not (ours or theirs or (defined and also_defined))


def _modules_in(folder: Path) -> set[Path]:
    files = (file for file in folder.rglob("*") if file.suffix in _PYTHON and file.name != "__init__.py")
    return {file.relative_to(folder).with_name(_stem(file)) for file in files if _stem(file)}


def _definitions(module: Path) -> set[bytes]:
    files = module.glob("*.py") if module.is_dir() else [module]
    return {name for file in files if file.is_file() for name in _DEFINITION.findall(file.read_bytes())}


def distributions_in(folders: Sequence[Path]) -> Iterator[tuple[str, PathDistribution]]:
    """With their names, which are read from the folders' own: the metadata is slow to parse."""
    for info in (info for folder in folders for info in folder.glob("*-info") if info.is_dir()):
        yield canonicalize_name(info.stem.partition("-")[0]), PathDistribution(info)


def installed_from(distribution: PathDistribution) -> Path | None:
    """The folder, if pip was given one."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return Path(unquote(origin["url"].removeprefix("file://"))).resolve() if "dir_info" in origin else None


def top_level_names(distribution: PathDistribution) -> set[str]:
    """Of its packages and modules. A namespace, which others share, is left out."""
    files = [file.parts for file in distribution.files or () if file.suffix in _PYTHON]
    return {parts[0].partition(".")[0] for parts in files if parts[1:] in ((), ("__init__.py",))}
