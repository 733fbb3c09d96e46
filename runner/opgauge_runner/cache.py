"""Where checkouts, environments and scores are kept between runs."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs
from filelock import FileLock

from opgauge.errors import OpgaugeError

DEFAULT_GB = 20.0
_COMPLETE = ".complete"  # holds the entry's size; its time is that of the last use
_GROWING = ("jit", "scores")
_CAPPED = ("sources", "environments", "builds", "wheels", *_GROWING)
_MOST_HELD = 24  # more than one comparison needs; a bisection lets go of its earlier steps

_held: dict[Path, IO[str]] = {}
_private: Path | None = None


def cache_folder(*parts: str, shared: bool = False) -> Path:
    """`shared` asks for the machine's own cache, also while a private one is in use."""
    root = Path(os.environ.get("OPGAUGE_CACHE_DIR") or platformdirs.user_cache_dir("opgauge")).expanduser().resolve()
    folder = (_private if _private and not shared else root).joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OpgaugeError(f"cannot use the cache folder {root}: {error.strerror}; set OPGAUGE_CACHE_DIR") from None
    return folder


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def made_once(kind: str, key: str, make: Callable[[Path], object]) -> Path:
    """The folder for `key`, filled by `make` unless that has been done. What a failure leaves is never used."""
    folder = cache_folder(kind) / key
    _hold(folder)
    with FileLock(folder.with_suffix(".lock")):
        if is_new := not (folder / _COMPLETE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / _COMPLETE).write_text(str(_size_of(folder)))
        (folder / _COMPLETE).touch()
    if is_new and kind in ("sources", "builds", "environments"):
        trim()
    return folder


def growing(kind: str, key: str) -> Path:
    """A folder that every run adds to. It is never the one used longest ago, so it is emptied at a size."""
    folder = cache_folder(kind) / key
    if _size_of(folder) > share_of_cap():
        if use := _held.pop(folder, None):
            use.close()
        _remove_unless_held(folder)
    return made_once(kind, key, lambda new: None)


def share_of_cap() -> float:
    """The bytes that one growing folder may take."""
    return _cap() / 4


@contextmanager
def private_cache() -> Iterator[Path]:
    """An empty cache that nothing else ever reads."""
    global _private
    folder = cache_folder("private") / os.urandom(8).hex()
    with folder.with_suffix(".use").open("w") as use:
        fcntl.flock(use, fcntl.LOCK_SH)
        folder.mkdir(mode=0o700)
        _private = folder
        try:
            yield folder
        finally:
            _private = None
            shutil.rmtree(folder, ignore_errors=True)
            folder.with_suffix(".use").unlink()


def let_go() -> None:
    """Says that this process needs none of the entries it has had."""
    while _held:
        _held.popitem()[1].close()


def trim(*, failures: bool = False) -> None:
    """Removes the entries used longest ago until the rest fit the cap; with `failures`, also all unfinished ones."""
    for abandoned in cache_folder("private", shared=True).glob("*/"):
        _remove_unless_held(abandoned)
    entries = [_entry(folder) for kind in _CAPPED for folder in cache_folder(kind).glob("*/")]
    excess = sum(size for _, size, _ in entries) - _cap()
    for used, size, folder in sorted(entries):
        if (excess > 0 or (failures and not used)) and _remove_unless_held(folder):
            excess -= size


def _cap() -> float:
    given = os.environ.get("OPGAUGE_CACHE_GB")
    try:
        return float(given or DEFAULT_GB) * 1e9
    except ValueError:
        raise OpgaugeError(f"OPGAUGE_CACHE_GB is a number of gigabytes, not {given!r}") from None


def _entry(folder: Path) -> tuple[float, int, Path]:
    """When it was last used (0 if it is unfinished), and its size."""
    try:
        used = (folder / _COMPLETE).stat().st_mtime
        size = 0 if folder.parent.name in _GROWING else int((folder / _COMPLETE).read_text() or 0)
    except FileNotFoundError:
        used = size = 0
    return used, size or _size_of(folder), folder


def _size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(f"{parent}/{name}").st_size
    return size


def _hold(folder: Path) -> None:
    use = _held.pop(folder, None) or folder.with_suffix(".use").open("a")
    fcntl.flock(use, fcntl.LOCK_SH)
    _held[folder] = use
    if len(_held) > _MOST_HELD:
        _held.pop(next(iter(_held))).close()


def _remove_unless_held(folder: Path) -> bool:
    with folder.with_suffix(".use").open("a") as use:
        try:
            fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        (folder / _COMPLETE).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
    return True
