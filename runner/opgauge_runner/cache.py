"""Where checkouts, environments and scores are kept between runs."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from opgauge.errors import OpgaugeError

_COMPLETE = ".complete"


def cache_folder(*parts: str) -> Path:
    root = Path(os.environ.get("OPGAUGE_CACHE_DIR") or platformdirs.user_cache_dir("opgauge")).expanduser().resolve()
    folder = root.joinpath(*parts)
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
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / _COMPLETE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / _COMPLETE).touch()
    return folder
