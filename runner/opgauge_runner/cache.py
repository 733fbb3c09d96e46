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

from opgauge.errors import OpgaugeError
from opgauge_runner import manifests

DEFAULT_GB = 20.0
_COMPLETE = ".complete"  # holds the entry's size; its time is that of the last use
_HELD = ".held"  # whoever uses the entry has a shared lock on it
_GROWING = ("jit", "scores")
_CHECKED_BY_THEIR_USERS = ("scores", "mirrors")  # SQLite and git know their own damage
_CAPPED = ("sources", "environments", "builds", "wheels", *_GROWING)
_MOST_HELD = 24  # more than one comparison needs; a bisection lets go of its earlier steps

_held: dict[Path, IO[str]] = {}
_made: set[Path] = set()  # by this process
_used: set[Path] = set()  # since the last `drop_superseded`
_private: Path | None = None
_repairs: list[str] = []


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


def made_once(
    kind: str, key: str, make: Callable[[Path], object], damage: Callable[[Path], str | None] = lambda folder: None
) -> Path:
    """The folder for `key`, filled by `make` unless that has been done. What a failure leaves is never used.

    It is made again if its files have changed since, or if `damage` finds something wrong.
    """
    folder = cache_folder(kind) / key
    with _locked(folder):
        if not folder.is_dir():
            folder.unlink(missing_ok=True)
            folder.mkdir()
        # An entry of an earlier release has no list of files to be checked against.
        is_new = not all((folder / name).exists() for name in (_COMPLETE, manifests.NAME))
        if not is_new and (problem := _damage(folder) or damage(folder)):
            _repairs.append(f"The cache's {kind}/{key} was damaged ({problem}), and was made again.")
            is_new = True
        _hold(folder)
        _used.add(folder)
        if is_new:
            _made.add(folder)
            empty(folder)
            make(folder)
            (folder / _COMPLETE).write_text(str(manifests.write(folder)))
        (folder / _COMPLETE).touch()
    if is_new and kind in ("sources", "builds", "environments"):
        trim()
    return folder


def empty(folder: Path) -> None:
    (folder / _COMPLETE).unlink(missing_ok=True)
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name != _HELD:
            entry.unlink()


def seal(folder: Path) -> None:
    """Takes the files of a growing entry, as they are now, to be the right ones."""
    with _locked(folder):
        if folder.is_dir():
            manifests.write(folder)


def repairs() -> list[str]:
    """Notes on what was found damaged since the last call."""
    taken, _repairs[:] = list(_repairs), []
    return taken


def _damage(folder: Path) -> str | None:
    kind = folder.parent.name
    if use := _held.pop(folder, None):
        use.close()
    if kind in _CHECKED_BY_THEIR_USERS or (kind in _GROWING and _is_held(folder)):  # another run may be writing there
        return None
    return manifests.damage(folder)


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
    with _locked(folder):
        folder.mkdir(mode=0o700)
        _private = folder
        try:
            yield folder
        finally:
            _private = None
            shutil.rmtree(folder, ignore_errors=True)


def let_go() -> None:
    """Says that this process needs none of the entries it has had."""
    _made.clear()
    _used.clear()
    while _held:
        _held.popitem()[1].close()


def drop_superseded() -> None:
    """Removes what this process has made and has not used since it last asked, such as an earlier save's copy."""
    for folder in _made - _used:
        if use := _held.pop(folder, None):
            use.close()
        _remove_unless_held(folder)
    _made.intersection_update(_used)
    _used.clear()


def trim(*, failures: bool = False) -> None:
    """Removes the entries used longest ago until the rest fit the cap; with `failures`, also all unfinished ones."""
    for abandoned in cache_folder("private", shared=True).glob("*/"):
        _remove_unless_held(abandoned)
    for lock in (
        *cache_folder().glob("*/*.lock"),
        *cache_folder().glob("*/*.use"),
    ):  # left by a process that was killed
        with suppress(BlockingIOError), _locked(lock.with_suffix(""), lock.suffix, wait=False):
            pass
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
    except (OSError, ValueError):
        used = size = 0
    return used, size or _size_of(folder), folder


def _size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(f"{parent}/{name}").st_size
    return size


@contextmanager
def _locked(folder: Path, suffix: str = ".lock", *, wait: bool = True) -> Iterator[None]:
    """The lock's file is there only while it is held."""
    path = folder.with_name(folder.name + suffix)
    while True:
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            try:
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    continue
            except FileNotFoundError:  # whoever held it before has removed it
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def _hold(folder: Path) -> None:
    if earlier := _held.pop(folder, None):
        earlier.close()
    _held[folder] = (folder / _HELD).open("a+")
    fcntl.flock(_held[folder], fcntl.LOCK_SH)
    if len(_held) > _MOST_HELD:
        _held.pop(next(iter(_held))).close()


def _is_held(folder: Path) -> bool:
    with (folder / _HELD).open("a") as use:
        try:
            fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _remove_unless_held(folder: Path) -> bool:
    with suppress(BlockingIOError, FileNotFoundError), _locked(folder, wait=False):
        if not _is_held(folder):
            (folder / _COMPLETE).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            return True
    return False
