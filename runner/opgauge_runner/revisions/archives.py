"""A build as an archive of what it changed, for a like machine to unpack in place of building."""

import io
import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path

_MANIFEST = "opgauge-build.json"

Listing = dict[str, tuple[int, int, int]]


class Unusable(Exception):
    """The archive will not do here; the folder may hold a part of it."""


def listing(folder: Path) -> Listing:
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(parent, name) for name in (*folders, *files)):
            if not path.is_dir() or path.is_symlink():
                status = path.lstat()
                found[str(path.relative_to(folder))] = (status.st_size, status.st_mtime_ns, status.st_mode)
    return found


def pack(folder: Path, before: Listing, places: Sequence[Path], archive: Path) -> None:
    """`places` are the folders whose paths differ from machine to machine."""
    after = listing(folder)
    changed = sorted(name for name in after if after[name] != before.get(name))
    texts, is_bound = [], False
    for name in changed:
        path = folder / name
        content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
        if any(os.fsencode(place) in content for place in places):
            if b"\0" not in content:
                texts.append(name)
            is_bound = is_bound or (content.startswith(b"\x7fELF") and _links_into(path, places))
    manifest = {
        "places": list(map(str, places)),
        "texts": texts,
        "bound": is_bound,
        "removed": [*before.keys() - after],
    }
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        encoded = json.dumps(manifest).encode()
        entry = tarfile.TarInfo(_MANIFEST)
        entry.size = len(encoded)
        tar.addfile(entry, io.BytesIO(encoded))
        for name in changed:
            tar.add(folder / name, name)


def _links_into(library: Path, places: Sequence[Path]) -> bool:
    """A path in debugging information does no harm elsewhere; one that the loader searches does."""
    if not shutil.which("readelf"):
        return True
    dynamic = subprocess.run(["readelf", "--dynamic", "--wide", library], capture_output=True).stdout
    return any(os.fsencode(place) in dynamic for place in places)


def unpack(archive: Path, folder: Path, places: Sequence[Path]) -> None:
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
        manifest = json.loads((folder / _MANIFEST).read_text())
    except (tarfile.TarError, EOFError, ValueError, FileNotFoundError) as error:
        raise Unusable(str(error)) from None
    moves = [(os.fsencode(old), os.fsencode(new)) for old, new in zip(manifest["places"], places, strict=True)]
    if manifest["bound"] and any(old != new for old, new in moves):
        raise Unusable(f"its libraries are linked by path to {manifest['places'][0]}")
    for name in manifest["removed"]:
        _inside(folder, name).unlink(missing_ok=True)
    for name in manifest["texts"]:
        path = _inside(folder, name)
        content = path.read_bytes()
        for old, new in moves:
            content = content.replace(old, new)
        path.write_bytes(content)


def _inside(folder: Path, name: str) -> Path:
    if not (folder / name).resolve().is_relative_to(folder):
        raise Unusable(f"it names {name!r}, which lies outside")
    return folder / name
