"""A revision made ready to run: its files, its suite and its environment."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge.reporting.text import revision_label
from opgauge.revision_names import is_wheel_path, pip_requirements
from opgauge.suite.model import Suite
from opgauge.suite.reading import SuiteFile
from opgauge_runner.cache import cache_folder, key_of, made_once
from opgauge_runner.progress import Progress
from opgauge_runner.revisions.builds import with_build, with_wheel
from opgauge_runner.revisions.environments import Environment, package_name, with_requirements
from opgauge_runner.revisions.hooks import BuildHooks
from opgauge_runner.revisions.interpreter import interpreter
from opgauge_runner.revisions.packages import Checkout, distributions_in, top_level_names
from opgauge_runner.revisions.sources import RevisionSource
from opgauge_runner.revisions.wheels import NoWheel, wheel_of


@dataclass(frozen=True)
class Prepared:
    source: RevisionSource
    repository: Path
    suite_file: SuiteFile
    environment: Environment
    root: Path | None  # the revision's files, with whatever its build left among them
    beside_suite: Path | None  # references and adapters may lie next to a suite file that is no part of the revision
    installs: bool = False  # its environment's top layer holds the revision itself, built or from a wheel
    notes: tuple[str, ...] = ()

    @property
    def suite(self) -> Suite:
        return self.suite_file.suite

    @property
    def name(self) -> str:
        return self.source.revision.name

    @property
    def key(self) -> str:
        return key_of(self.source.identity, self.environment.folder, self.environment.settings)

    @property
    def has_unversioned_files(self) -> bool:
        return self.beside_suite is not None and not (self.root and self.beside_suite.is_relative_to(self.root))

    @property
    def import_folders(self) -> list[Path]:
        if self.root is None:
            return []
        tops = [self.root] if self.has_unversioned_files else [self.beside_suite or self.root, self.root]
        named = [self.root / each for each in self.suite.python_path]
        return list(dict.fromkeys([*named, *(folder for top in tops for folder in (top, top / "src"))]))

    @cached_property
    def after_suite_folder(self) -> tuple[Path, ...]:
        """An adapter comes before an installed namesake, unless it lies among the sources of a `pip:` revision."""
        pinned = set(map(package_name, pip_requirements(self.name) or []))
        found = (each for name, each in distributions_in(self.environment.layers) if name in pinned) if pinned else ()
        beside = {path.stem for path in self.beside_suite.iterdir()} if pinned and self.beside_suite else set()
        return () if any(beside & top_level_names(each) for each in found) else interpreter().folders

    @cached_property
    def checkout(self) -> Checkout | None:
        return Checkout(self.source.root, self.source.ignored) if self.source.root else None

    def as_from_root(self, folder: Path) -> Path:
        """A folder of the revision as its user would name it; any other as it is."""
        return folder.relative_to(self.root) if self.root and folder.is_relative_to(self.root) else folder

    def variables(self) -> dict[str, str]:
        """For a Python that is no probe, so that it imports what a probe would."""
        installed = [self.environment.packages] if self.installs else []
        folders = [*installed, *self.import_folders, *filter(None, [self.beside_suite])]
        search = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "PYTHONDONTWRITEBYTECODE": "1"}
        return self.environment.variables() | search


def prepare(
    source: RevisionSource, suite_file: SuiteFile, repository: Path, progress: Progress, hooks: BuildHooks | None = None
) -> Prepared:
    def during(stage: str) -> BuildHooks:
        return replace(hooks or BuildHooks(), tick=lambda: progress(stage, 0, 0))

    suite, name, notes = suite_file.suite, revision_label(source.revision), list(source.notes)
    suite_folder = suite_file.path.resolve().parent if suite_file.path else None
    pinned = [_absolute(each, Path.cwd()) for each in pip_requirements(source.revision.name) or []]
    # A `pip:` revision overrides what the suite asks of the same package.
    overridden = set(map(package_name, pinned))
    wanted = [_absolute(each, suite_folder or source.root or repository) for each in suite.requirements]
    requirements = pinned + [each for each in wanted if package_name(each) not in overridden]
    environment = with_requirements(requirements, during(f"Installing for {name}"), pinned)
    root, wheel = source.root, None
    try:
        wheel = _wheel(source, suite, repository, progress)
    except NoWheel as absent:
        if not suite.build:
            raise NoWheel(f"{source.revision.name}: {absent}, and the suite has no 'build' to use instead") from None
        notes.append(f"{name} was built here, since {absent}.")
    if wheel:
        environment = with_wheel(environment, wheel, during(f"Installing the wheel of {name}"))
    elif root and suite.build:
        environment = with_build(environment, source, name, suite.build, during(f"Building {name}"))
        root = environment.folder / "tree"
    _require_numpy(environment)
    environment = replace(environment, settings=tuple((name, str(value)) for name, value in suite.variables.items()))
    if root and suite_folder and (top := _top_of(suite_folder, repository)):
        suite_folder = root / suite_folder.relative_to(top)
    installs = bool(wheel or (root and suite.build))
    prepared = Prepared(source, repository, suite_file, environment, root, suite_folder, installs, tuple(notes))
    for key in (prepared.key, key_of(environment.folder)):  # for its kernels, and for the framework's own ops
        made_once("jit", key, lambda folder: None)  # which keeps it from being trimmed meanwhile
    return prepared


def _top_of(folder: Path, repository: Path) -> Path | None:
    """The working tree or the checkout that holds the folder. Neither may stand in for another revision."""
    sources = cache_folder("sources")
    if folder.is_relative_to(sources):
        return sources.joinpath(*folder.relative_to(sources).parts[:2])
    return repository if folder.is_relative_to(repository) else None


def _require_numpy(environment: Environment) -> None:
    python = interpreter()
    if python.is_own:
        return
    version = next((each.version for name, each in distributions_in(environment.layers) if name == "numpy"), None)
    if version is None and not python.has("numpy"):
        raise OpgaugeError(f"{python.executable} has no NumPy; add 'requirements: [numpy]' to the suite")
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < (1, 23):
        raise OpgaugeError(f"{python.executable} has NumPy {version}, and opgauge needs 1.23 or later there")


def _wheel(source: RevisionSource, suite: Suite, repository: Path, progress: Progress) -> Path | None:
    revision = source.revision
    if not (suite.wheel and source.root):
        return None
    if revision.snapshot or not revision.commit:
        raise NoWheel("a working tree has no wheel")
    return wheel_of(suite.wheel, revision.commit, repository, lambda: progress("Downloading a wheel", 0, 0))


def _absolute(requirement: str, folder: Path) -> str:
    return str((folder / Path(requirement).expanduser()).resolve()) if is_wheel_path(requirement) else requirement
