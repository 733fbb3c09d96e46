"""Where the modules of this process came from, for the runner to hold against the revision."""

from __future__ import annotations

import os
import sys

import opgauge
import opgauge_runner

_STANDARD_LIBRARY = os.__file__.rpartition(os.sep)[0] + os.sep
OPGAUGE_FOLDERS = tuple(package.__path__[0] + os.sep for package in (opgauge, opgauge_runner))
_seen: set[str] = set()
_files: set[str] = set()
_untold: dict[str, str] = {}
_count = 0


def look() -> None:
    """A parent calls this before it forks, so that each child need not go through the framework's modules again."""
    global _count
    if len(sys.modules) == _count:
        return
    names = list(sys.modules)
    _count = len(names)
    for name in set(names) - _seen:
        file, package = _file_of(name), _file_of(name.rpartition(".")[0])
        _files.update(filter(None, [file]))
        is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
        # What lies in its package's folder is told of with the package.
        is_in_package = package and file.startswith(package.rpartition(os.sep)[0] + os.sep)
        if (
            file
            and not is_standard
            and not is_in_package
            and not name.partition(".")[0].startswith("__")
            and not file.startswith(OPGAUGE_FOLDERS)
        ):
            _untold[name] = file
    _seen.update(names)


def newly_loaded() -> dict[str, str]:
    """The files of the modules imported since the last call, by name."""
    look()
    told = dict(_untold)
    _untold.clear()
    return told


def is_own_file(file: str) -> bool:
    """Neither installed, nor Python's, nor opgauge's."""
    return "-packages" not in file and not file.startswith(("<", _STANDARD_LIBRARY, *OPGAUGE_FOLDERS))


def own_files() -> list[str]:
    return sorted(filter(is_own_file, files()))


def files() -> set[str]:
    look()
    return _files


def _file_of(name: str) -> str:
    try:  # not getattr, which would make a lazy module load itself
        file = object.__getattribute__(sys.modules.get(name), "__dict__").get("__file__")
    except (AttributeError, TypeError):
        return ""
    return os.path.abspath(file) if isinstance(file, str) and os.path.exists(file) else ""  # noqa: PTH100, PTH110
