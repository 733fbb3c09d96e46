"""Keeps ccache warm from one commit to the next, though each is built in a folder of its own."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from opgauge_runner.cache import cache_folder, key_of, made_once, share_of_cap

_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")


def with_compiler_cache(variables: Mapping[str, str], build: Path) -> dict[str, str]:
    path = variables["PATH"]
    if not (ccache := shutil.which("ccache", path=path)):
        return dict(variables)
    compilers = [name for name in _COMPILERS if shutil.which(name, path=path)]

    def link(folder: Path) -> None:
        for name in compilers:  # called by a compiler's name, ccache stands in for the next one on PATH
            (folder / name).symlink_to(ccache)

    return {
        "CCACHE_DIR": str(cache_folder("ccache")),
        "CCACHE_MAXSIZE": f"{max(share_of_cap() / 1e6, 1):.0f}M",
        "CMAKE_CUDA_COMPILER_LAUNCHER": ccache,
        **variables,
        "CCACHE_BASEDIR": str(build),
        "CCACHE_NOHASHDIR": "1",
        "PATH": os.pathsep.join([str(made_once("compilers", key_of(ccache, compilers), link)), path]),
    }
