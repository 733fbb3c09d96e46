"""The list of a cache entry's files, by which damage to it is seen."""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path

import xxhash

NAME = ".files"


def write(folder: Path) -> int:
    """Returns the size of the files."""
    known, files = _read(folder) or {}, {}
    for parent, folders, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in (*folders, *names)):
            name = path[len(str(folder)) + 1 :]
            with suppress(FileNotFoundError):
                status = os.lstat(path)
                if not stat.S_ISDIR(status.st_mode) and not _changes_with_use(name):
                    facts = [status.st_size, status.st_mtime_ns]
                    files[name] = known[name] if known.get(name, [])[:2] == facts else [*facts, _digest(path, status)]
    (folder / NAME).write_text(json.dumps(files))
    return sum(size for size, _, _ in files.values())


def damage(folder: Path) -> str | None:
    """What is wrong, if anything. Files that were added since do not count."""
    if (files := _read(folder)) is None:
        return "its list of files cannot be read"
    for name, (size, changed, digest) in files.items():
        path = f"{folder}/{name}"
        try:
            status = os.lstat(path)
            # The time alone differs where a CI system has restored the cache.
            if status.st_size == size and (status.st_mtime_ns == changed or _digest(path, status) == digest):
                continue
            problem = "has changed"
        except OSError:
            problem = "is missing"
        if "__pycache__/" not in name:
            return f"{name} {problem}"
        Path(path).unlink(missing_ok=True)  # Python makes it again
    return None


def _changes_with_use(name: str) -> bool:
    return (name.startswith(".") and "/" not in name) or name.endswith(".git/index")


def _read(folder: Path) -> dict[str, list[int]] | None:
    try:
        return {name: [int(a), int(b), int(c)] for name, (a, b, c) in json.loads((folder / NAME).read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _digest(path: str, status: os.stat_result) -> int:
    if stat.S_ISLNK(status.st_mode):
        return xxhash.xxh3_64_intdigest(os.fsencode(Path(path).readlink()))
    digest = xxhash.xxh3_64()
    if stat.S_ISREG(status.st_mode):
        with Path(path).open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    return digest.intdigest()
