"""A revision's own layer: built here, unpacked from a like machine's build, or installed from a wheel."""

import hashlib
import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

from opgauge_runner.cache import empty, key_of, made_once
from opgauge_runner.revisions import archives
from opgauge_runner.revisions.commands import run_logged
from opgauge_runner.revisions.compiler_cache import with_compiler_cache
from opgauge_runner.revisions.environments import Environment, create
from opgauge_runner.revisions.hooks import BuildHooks
from opgauge_runner.revisions.ignored import is_compiled
from opgauge_runner.revisions.interpreter import interpreter
from opgauge_runner.revisions.sources import RevisionSource

_BUILD_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST")


@cache
def _toolchain() -> list[str | None]:
    compilers = [os.environ.get("CC", "cc"), os.environ.get("CXX", "c++"), "nvcc"]
    versions = [subprocess.getoutput(f"{compiler} --version") for compiler in compilers]
    return [*versions, *map(os.environ.get, _BUILD_VARIABLES)]


def with_build(below: Environment, source: RevisionSource, name: str, command: str, hooks: BuildHooks) -> Environment:
    """The build runs in a copy of the source, which is then the environment's `tree`."""
    root, identity = source.root, source.built_from or source.identity
    assert root is not None

    def lay_out(folder: Path) -> None:
        empty(folder)
        create(Environment(folder, below.layers))
        shutil.copytree(root, folder / "tree", symlinks=True)
        for file in filter(is_compiled, source.ignored):  # an earlier build's, which this one might take as up to date
            (folder / "tree" / file).unlink()

    def build(folder: Path) -> None:
        variables = with_compiler_cache(Environment(folder, below.layers).variables(), folder)
        shell = ["/bin/sh", "-e", "-c", command]
        run_logged(f"The build of {name}", shell, folder / "tree", variables, folder / "build.log", hooks)

    def fetch_or_build(folder: Path) -> None:
        lay_out(folder)
        if (store := hooks.store) is None:
            return build(folder)
        # Unlike the key in this machine's cache, it holds no path.
        key = key_of(identity, command, interpreter().version, platform.libc_ver(), below.versions(), _toolchain())
        archive, places = folder.with_suffix(".tar.gz"), [folder, below.folder, interpreter().prefix]
        try:
            if store.fetch(key, archive):
                try:
                    archives.unpack(archive, folder, places)
                    return hooks.log(f"Took the build of {name} from a like worker.\n")
                except archives.Unusable as error:
                    hooks.log(f"A like worker's build of {name} will not do: {error}\n")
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


def with_wheel(below: Environment, wheel: Path, hooks: BuildHooks) -> Environment:
    def install(folder: Path) -> None:
        environment = Environment(folder, below.layers)
        create(environment)
        pip = environment.pip_install
        # pip passes over a wheel whose version it finds in a layer below; the second step is for its dependencies.
        for step in ([*pip, "--ignore-installed", "--no-deps", str(wheel)], [*pip, str(wheel)]):
            run_logged(f"Installing {wheel.name}", step, folder, environment.variables(), folder / "install.log", hooks)

    with wheel.open("rb") as content:
        key = key_of(hashlib.file_digest(content, "sha256").hexdigest(), below.folder, below.installed())
    return Environment(made_once("builds", key, install), below.layers)
