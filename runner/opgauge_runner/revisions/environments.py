"""Thin virtual environments, layered over the interpreter's own so that torch is not installed again.

The requirements are one layer, shared by both sides of a comparison, so that a release which appears between two
builds is not blamed on a commit. A revision with a build command gets a layer of its own above that.
"""

import hashlib
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from opgauge.errors import OpgaugeError
from opgauge.revision_names import is_wheel_path
from opgauge_runner.cache import key_of, made_once
from opgauge_runner.revisions.commands import environment_without_secrets, run_logged
from opgauge_runner.revisions.hooks import BuildHooks
from opgauge_runner.revisions.interpreter import interpreter
from opgauge_runner.revisions.packages import distributions_in, installed_from


@dataclass(frozen=True)
class Environment:
    folder: Path
    below: tuple[Path, ...]  # the package folders that it inherits, nearest first
    settings: tuple[tuple[str, str], ...] = ()  # the suite's variables

    @property
    def python(self) -> Path:
        return self.folder / "venv" / "bin" / "python"

    @property
    def pip_install(self) -> list[str]:
        return [str(self.python.with_name("pip")), "install", "--no-input", "--no-warn-conflicts"]

    @cached_property
    def packages(self) -> Path:
        return self.folder / "venv" / "lib" / "python{}.{}".format(*interpreter().release) / "site-packages"

    @property
    def layers(self) -> tuple[Path, ...]:
        return (self.packages, *self.below)

    def variables(self) -> dict[str, str]:
        variables = environment_without_secrets() | dict(self.settings)
        # PYTHONPATH would come before the revision's own packages; its folders are a layer instead.
        for name in ("PYTHONPATH", "PYTHONHOME", "PIP_USER", "PIP_TARGET", "PIP_PREFIX"):
            variables.pop(name, None)
        tools = [layer.parents[2] / "bin" for layer in self.layers if layer.name == "site-packages"]
        variables["PATH"] = os.pathsep.join([*map(str, tools), variables.get("PATH", os.defpath)])
        variables["VIRTUAL_ENV"] = str(self.folder / "venv")
        if not interpreter().is_own:
            variables["PYTHONDONTWRITEBYTECODE"] = "1"  # it is only ever read
        return variables

    def versions(self) -> dict[str, str]:
        return _versions(self.layers)

    def installed(self) -> dict[str, str]:
        """The versions of what was installed over the interpreter's packages."""
        inherited = interpreter().layers()
        return _versions([layer for layer in self.layers if layer not in inherited])


def _versions(folders: Sequence[Path]) -> dict[str, str]:
    found = distributions(path=[str(folder) for folder in reversed(folders)])
    return {canonicalize_name(package.name): package.version for package in found if package.name}


def create(environment: Environment) -> None:
    interpreter().make_venv(environment.folder / "venv")
    # addsitedir, unlike a bare path, also follows the editable installs of the layers below.
    lines = [f"import site; site.addsitedir({str(folder)!r})\n" for folder in environment.below]
    # Sorted last, so that the revision's own editable install comes first.
    (environment.packages / "~layers.pth").write_text("".join(lines), encoding="utf-8")
    python = str(environment.python)
    pip = [python, "-m", "pip"] if interpreter().has("pip") else [sys.executable, "-m", "pip", "--python", python]
    for name in ("pip", "pip3"):
        script = environment.python.with_name(name)
        script.write_text(f'#!/bin/sh\nexec {shlex.join(pip)} "$@"\n', encoding="utf-8")
        script.chmod(0o755)


def package_name(requirement: str) -> str:
    if not is_wheel_path(requirement):
        return canonicalize_name(Requirement(requirement).name)
    try:
        return parse_wheel_filename(Path(requirement).name)[0]
    except ValueError as error:
        raise OpgaugeError(str(error)) from None


def with_requirements(requirements: Sequence[str], hooks: BuildHooks, pinned: Sequence[str] = ()) -> Environment:
    """Wheels are given by absolute path. Those of the requirements that are `pinned` are the revision itself."""
    inherited = interpreter().layers()
    # pip would take a working tree that is installed under the same version for the release.
    local = {name for name, each in distributions_in(inherited) if pinned and installed_from(each)}
    forced = [each for each in requirements if is_wheel_path(each) or (each in pinned and package_name(each) in local)]
    wheels = [Path(each) for each in requirements if is_wheel_path(each)]
    for wheel in wheels:
        if not wheel.is_file():
            raise OpgaugeError(f"the wheel {wheel} does not exist")
    contents = [hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in wheels]

    def install(folder: Path) -> None:
        environment = Environment(folder, inherited)
        create(environment)
        pip = environment.pip_install
        steps = [[*pip, *requirements]] if requirements else []
        if forced:  # pip passes over a wheel whose version it finds in a layer below
            steps.insert(0, [*pip, "--ignore-installed", "--no-deps", *forced])
        for step in steps:
            what = f"Installing {' '.join(requirements)}"
            run_logged(what, step, folder, environment.variables(), folder / "install.log", hooks)

    key = key_of(interpreter().key, inherited, sorted(requirements), forced, contents)
    return Environment(made_once("environments", key, install), inherited)
