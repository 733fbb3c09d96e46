"""A revision's own layer: built here, unpacked from a like machine's build, or installed from a wheel."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from opgauge_runner.cache import empty, key_of, made_once
from opgauge_runner.revisions import archives, outlets
from opgauge_runner.revisions.commands import run_logged
from opgauge_runner.revisions.compiler_cache import with_compiler_cache
from opgauge_runner.revisions.environments import Environment, create

_BUILD_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST")


@cache
def _toolchain() -> list[str | None]:
    compilers = [os.environ.get("CC", "cc"), os.environ.get("CXX", "c++"), "nvcc"]
    versions = [subprocess.getoutput(f"{compiler} --version") for compiler in compilers]
    return [*versions, *map(os.environ.get, _BUILD_VARIABLES)]


def with_build(
    below: Environment, root: Path, identity: str, name: str, command: str, tick: Callable[[], None]
) -> Environment:
    """The build runs in a copy of `root`, which is then the environment's `tree`."""

    def lay_out(folder: Path) -> None:
        empty(folder)
        create(Environment(folder, below.layers))
        shutil.copytree(root, folder / "tree", symlinks=True)

    def build(folder: Path) -> None:
        variables = with_compiler_cache(Environment(folder, below.layers).variables(), folder)
        shell = ["/bin/sh", "-e", "-c", command]
        run_logged(f"The build of {name}", shell, folder / "tree", variables, folder / "build.log", tick)

    def fetch_or_build(folder: Path) -> None:
        lay_out(folder)
        if (store := outlets.builds) is None:
            return build(folder)
        # Unlike the key in this machine's cache, it holds no path.
        key = key_of(identity, command, sys.version, platform.libc_ver(), below.versions(), _toolchain())
        archive, places = folder.with_suffix(".tar.gz"), [folder, below.folder, Path(sys.prefix)]
        try:
            if store.fetch(key, archive):
                try:
                    archives.unpack(archive, folder, places)
                    return outlets.log(f"Took the build of {name} from a like worker.\n")
                except archives.Unusable as error:
                    outlets.log(f"A like worker's build of {name} will not do: {error}\n")
                    lay_out(folder)
                    return build(folder)
            before = archives.listing(folder)
            build(folder)
            archives.pack(folder, before, places, archive)
            return store.share(key, archive)
        finally:
            archive.unlink(missing_ok=True)

    key = key_of(identity, command, below.folder, below.installed(), _toolchain())
    return Environment(made_once("builds", key, fetch_or_build), below.layers)


def with_wheel(below: Environment, wheel: Path, tick: Callable[[], None]) -> Environment:
    def install(folder: Path) -> None:
        environment = Environment(folder, below.layers)
        create(environment)
        pip = [str(environment.python), "-m", "pip", "install", "--no-input", "--no-warn-conflicts"]
        # pip passes over a wheel whose version it finds in a layer below; the second step is for its dependencies.
        for step in ([*pip, "--ignore-installed", "--no-deps", str(wheel)], [*pip, str(wheel)]):
            run_logged(f"Installing {wheel.name}", step, folder, environment.variables(), folder / "install.log", tick)

    with wheel.open("rb") as content:
        key = key_of(hashlib.file_digest(content, "sha256").hexdigest(), below.folder, below.installed())
    return Environment(made_once("builds", key, install), below.layers)
