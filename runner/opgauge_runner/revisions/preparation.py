"""A revision made ready to run: its files, its suite and its environment."""

from dataclasses import dataclass
from pathlib import Path

from opgauge.reporting.text import revision_label
from opgauge.revision_names import is_wheel_path, pip_requirements
from opgauge.suite.model import Suite
from opgauge.suite.reading import SuiteFile
from opgauge_runner.cache import key_of, made_once
from opgauge_runner.progress import Progress
from opgauge_runner.revisions import outlets
from opgauge_runner.revisions.builds import with_build, with_wheel
from opgauge_runner.revisions.environments import Environment, package_name, with_requirements
from opgauge_runner.revisions.sources import Source
from opgauge_runner.revisions.wheels import NoWheel, wheel_of


@dataclass(frozen=True)
class Prepared:
    source: Source
    suite_file: SuiteFile
    environment: Environment
    root: Path | None  # the revision's files, with whatever its build left among them
    beside_suite: Path | None  # references and adapters may lie next to a suite file that is no part of the revision
    installs: bool = False  # its environment's top layer holds the revision itself, built or from a wheel

    @property
    def suite(self) -> Suite:
        return self.suite_file.suite

    @property
    def name(self) -> str:
        return self.source.revision.name

    @property
    def key(self) -> str:
        return key_of(self.source.identity, self.environment.folder)

    @property
    def has_unversioned_files(self) -> bool:
        return self.beside_suite is not None and not (self.root and self.beside_suite.is_relative_to(self.root))

    @property
    def import_folders(self) -> list[Path]:
        return [self.root, self.root / "src"] if self.root else []


def prepare(source: Source, suite_file: SuiteFile, repository: Path, progress: Progress) -> Prepared:
    suite, name = suite_file.suite, revision_label(source.revision)
    suite_folder = suite_file.path.resolve().parent if suite_file.path else None
    pinned = [_absolute(each, Path.cwd()) for each in pip_requirements(source.revision.name) or []]
    # A `pip:` revision overrides what the suite asks of the same package.
    overridden = set(map(package_name, pinned))
    wanted = [_absolute(each, suite_folder or source.root or repository) for each in suite.requirements]
    requirements = pinned + [each for each in wanted if package_name(each) not in overridden]
    environment = with_requirements(requirements, lambda: progress(f"Installing for {name}", 0, 0))
    root = source.root
    if wheel := _wheel(source, suite, repository, progress):
        environment = with_wheel(environment, wheel, lambda: progress(f"Installing the wheel of {name}", 0, 0))
    elif root and suite.build:
        environment = with_build(
            environment, root, source.identity, name, suite.build, lambda: progress(f"Building {name}", 0, 0)
        )
        root = environment.folder / "tree"
    # The working tree must never stand in for a commit, so a folder of the repository is taken from the revision.
    if root and suite_folder:
        inside = next((top for top in (source.root, repository) if top and suite_folder.is_relative_to(top)), None)
        if inside:
            suite_folder = root / suite_folder.relative_to(inside)
    prepared = Prepared(source, suite_file, environment, root, suite_folder, bool(wheel or (root and suite.build)))
    for key in (prepared.key, key_of(environment.folder)):  # for its kernels, and for the framework's own ops
        made_once("jit", key, lambda folder: None)  # which keeps it from being trimmed meanwhile
    return prepared


def _wheel(source: Source, suite: Suite, repository: Path, progress: Progress) -> Path | None:
    revision = source.revision
    if not (suite.wheel and source.root):
        return None
    try:
        if revision.snapshot or not revision.commit:
            raise NoWheel("a working tree has no wheel")
        return wheel_of(suite.wheel, revision.commit, repository, lambda: progress("Downloading a wheel", 0, 0))
    except NoWheel as absent:
        if not suite.build:
            raise NoWheel(f"{revision.name}: {absent}, and the suite has no 'build' to use in its place") from None
        outlets.log(f"Building {revision.name}, since {absent}.\n")
        return None


def _absolute(requirement: str, folder: Path) -> str:
    return str((folder / Path(requirement).expanduser()).resolve()) if is_wheel_path(requirement) else requirement
