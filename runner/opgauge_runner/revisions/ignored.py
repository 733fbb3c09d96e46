"""The modules of a working tree that git ignores, such as a generated version file or an extension built in place."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from opgauge_runner.cache import cache_folder

MOST_BYTES = 256 << 20  # each state of the working tree is a copy
_MOST_ENTRIES = 20_000  # looked at below one ignored folder
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def is_compiled(file: Path) -> bool:
    return ".so" in file.suffixes or file.suffix == ".dylib"


def ignored_modules(repository: Path, entries: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Of what git ignores: the modules to be copied, and the files and folders that are too large for that."""
    taken, left, room = [], [], MOST_BYTES
    for entry in sorted(entries, key=lambda each: (repository / each).is_dir()):
        seen = list(zip(range(_MOST_ENTRIES), _files_below(repository / entry), strict=False))
        modules = [file for _, file in seen if file.suffix == ".py" or is_compiled(file)]
        size = sum(file.lstat().st_size for file in modules)
        if modules and (size > room or len(seen) == _MOST_ENTRIES):
            left.append(entry)
        else:
            room -= size
            taken += [file.relative_to(repository) for file in modules]
    return taken, left


def _files_below(entry: Path) -> Iterator[Path]:
    if not entry.is_dir() or entry.is_symlink():
        yield entry
    elif _may_hold_modules(entry):
        for parent, folders, files in os.walk(entry):
            folders[:] = sorted(name for name in folders if _may_hold_modules(Path(parent, name)))
            yield from (Path(parent, name) for name in sorted(files))


def _may_hold_modules(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in ("__pycache__", "node_modules") or folder == cache_folder():
        return False
    return not any(os.path.exists(folder / sign) for sign in _SIGNS_OF_AN_ENVIRONMENT)  # noqa: PTH110  (it may be closed)
