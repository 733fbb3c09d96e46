"""Thin virtual environments, layered over the runner's own so that torch is not installed again.

The requirements are one layer, shared by both sides of a comparison, so that a release which appears between two
builds is not blamed on a commit. A revision with a build command gets a layer of its own above that.
"""

import hashlib
import os
import shlex
import site
import sys
import sysconfig
import venv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from opgauge.errors import OpgaugeError
from opgauge.revision_names import is_wheel_path
from opgauge_runner.cache import key_of, made_once
from opgauge_runner.revisions.commands import environment_without_secrets, run_logged


@dataclass(frozen=True)
class Environment:
    folder: Path
    below: tuple[Path, ...]  # the package folders that it inherits, nearest first

    @property
    def python(self) -> Path:
        return self.folder / "venv" / "bin" / "python"

    @cached_property
    def packages(self) -> Path:
        return Path(sysconfig.get_path("purelib", "venv", {"base": self.folder / "venv"}))

    @property
    def layers(self) -> tuple[Path, ...]:
        return (self.packages, *self.below)

    def variables(self) -> dict[str, str]:
        variables = environment_without_secrets()
        # PYTHONPATH would come before the revision's own packages; its folders are a layer instead.
        for name in ("PYTHONPATH", "PYTHONHOME", "PIP_USER", "PIP_TARGET", "PIP_PREFIX"):
            variables.pop(name, None)
        tools = [layer.parents[2] / "bin" for layer in self.layers if layer.name == "site-packages"]
        variables["PATH"] = os.pathsep.join([*map(str, tools), variables.get("PATH", os.defpath)])
        variables["VIRTUAL_ENV"] = str(self.folder / "venv")
        return variables

    def versions(self) -> dict[str, str]:
        return _versions(self.layers)

    def installed(self) -> dict[str, str]:
        """The versions of what was installed over the runner's packages."""
        return _versions([layer for layer in self.layers if layer not in inherited_folders()])


@cache
def inherited_folders() -> tuple[Path, ...]:
    folders = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return tuple(dict.fromkeys(Path(folder).resolve() for folder in folders if folder and Path(folder).is_dir()))


def _versions(folders: Sequence[Path]) -> dict[str, str]:
    found = distributions(path=[str(folder) for folder in reversed(folders)])
    return {canonicalize_name(package.name): package.version for package in found if package.name}


@cache
def _machine_key() -> str:
    # The folders' names hold each package's version, and cost far less to read than their metadata.
    packages = [sorted(entry.name for entry in folder.glob("*-info")) for folder in inherited_folders()]
    return key_of(sys.version, sys.executable, inherited_folders(), packages)


def create(environment: Environment) -> None:
    venv.create(environment.folder / "venv", symlinks=True)
    # addsitedir, unlike a bare path, also follows the editable installs of the layers below.
    lines = [f"import site; site.addsitedir({str(folder)!r})\n" for folder in environment.below]
    # Sorted last, so that the revision's own editable install comes first.
    (environment.packages / "~layers.pth").write_text("".join(lines), encoding="utf-8")
    for name in ("pip", "pip3"):
        script = environment.python.with_name(name)
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(environment.python))} -m pip "$@"\n', encoding="utf-8")
        script.chmod(0o755)


def package_name(requirement: str) -> str:
    if not is_wheel_path(requirement):
        return canonicalize_name(Requirement(requirement).name)
    try:
        return parse_wheel_filename(Path(requirement).name)[0]
    except ValueError as error:
        raise OpgaugeError(str(error)) from None


def with_requirements(requirements: Sequence[str], tick: Callable[[], None]) -> Environment:
    """Wheels are given by absolute path."""
    wheels = [Path(each) for each in requirements if is_wheel_path(each)]
    for wheel in wheels:
        if not wheel.is_file():
            raise OpgaugeError(f"the wheel {wheel} does not exist")
    contents = [hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in wheels]

    def install(folder: Path) -> None:
        environment = Environment(folder, inherited_folders())
        create(environment)
        pip = [str(environment.python), "-m", "pip", "install", "--no-input", "--no-warn-conflicts"]
        steps = [[*pip, *requirements]] if requirements else []
        if wheels:  # pip passes over a wheel whose version it finds in a layer below
            steps.insert(0, [*pip, "--ignore-installed", "--no-deps", *map(str, wheels)])
        for step in steps:
            what = f"Installing {' '.join(requirements)}"
            run_logged(what, step, folder, environment.variables(), folder / "install.log", tick)

    key = key_of(_machine_key(), sorted(requirements), contents)
    return Environment(made_once("environments", key, install), inherited_folders())
