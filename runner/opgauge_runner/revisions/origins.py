"""Makes sure that the code that ran is the revision's. A copy from elsewhere would make both sides alike."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge.reporting.text import revision_label
from opgauge_runner.cache import cache_folder
from opgauge_runner.revisions.environments import package_name
from opgauge_runner.revisions.packages import USUAL_FOLDERS, distributions_in, installed_from, top_level_names
from opgauge_runner.revisions.preparation import Prepared


class WrongCopy(OpgaugeError):
    pass


class Origins:
    def __init__(self, prepared: Prepared, sides: Sequence[Prepared] = ()) -> None:
        """A package that any of the job's `sides` holds counts, or a copy could stand in for one that was deleted."""
        self._prepared = prepared
        self._checkouts = [each.checkout for each in (prepared, *sides) if each.checkout]
        self._seen: set[tuple[str, str]] = set()
        self._notes: list[str] = []
        self._refusal: WrongCopy | None = None

    @property
    def notes(self) -> list[str]:
        """Raises again what `check` has raised, so that no caller can have made one case's failure of it."""
        if self._refusal:
            raise self._refusal
        return self._notes

    def check(self, loaded: Mapping[str, str], unused: Collection[str] = ()) -> None:
        """`loaded` has the files of modules, by name. No kernel could be imported from the `unused` packages."""
        own = self._prepared.checkout
        namesakes = [package for package in unused if own and not own.has_module(package)]
        for module, file in sorted(loaded.items() - self._seen):
            if module.partition(".")[0] in namesakes:
                continue
            self._check(module, Path(file).resolve())
            self._seen.add((module, file))

    def check_named(self, path: str, origin: str | None) -> None:
        """What the suite names must be the revision's, or else part of a package that is properly installed."""
        if origin and self._prepared.root:
            file, beside = Path(origin).resolve(), self._prepared.beside_suite
            if not (self._is_own(file) or _is_installed(file) or (beside and file.is_relative_to(beside))):
                self._refuse(path, file)

    def _check(self, module: str, file: Path) -> None:
        prepared, package = self._prepared, module.partition(".")[0]
        if prepared.root is None:
            return
        if self._is_own(file):
            if file.is_relative_to(prepared.root) and file.relative_to(prepared.root) in prepared.source.ignored:
                self._notes.append(
                    f"The working tree ran with {file.relative_to(prepared.root)}, which git ignores and no commit has."
                )
            return
        folder = next(filter(None, (each.folder_with(module, file) for each in self._checkouts)), None)
        is_in_working_tree = file.is_relative_to(prepared.repository) and not file.is_relative_to(cache_folder())
        if not _is_installed(file):
            if folder or is_in_working_tree:
                self._refuse(module, file, folder)
        elif folder or package in self._installed_from_project:
            if str(folder) in USUAL_FOLDERS or package in self._named or package not in self._required:
                self._refuse(module, file, folder)
            self._notes.append(
                f"{package} is the installed one that 'requirements' names; the repository's own did not run."
            )

    def _refuse(self, module: str, file: Path, folder: Path | None = None) -> None:
        prepared = self._prepared
        mend = "Give the suite a 'build' that installs the revision's own, as in 'pip install --no-build-isolation .'"
        if folder and prepared.root and prepared.root / folder not in prepared.import_folders:
            mend = f"Add 'python_path: [{folder}]' to the suite, or a 'build' that installs the package"
        elif folder and not prepared.installs:
            mend = "Uninstall that copy, or give the suite a 'build' that installs the revision's own"
        if _is_installed(file) and str(folder) not in USUAL_FOLDERS:
            mend += ". If the installed one is meant, as a dependency, list it under 'requirements'"
        revision = prepared.source.revision
        label = "the working tree" if revision.snapshot else f"the revision {revision_label(revision)}"
        self._refusal = WrongCopy(f"{module} was imported from {file}, not from {label}. {mend}.")
        raise self._refusal

    def _is_own(self, file: Path) -> bool:
        prepared = self._prepared
        folders = [prepared.root, prepared.environment.folder if prepared.installs else None]
        return any(folder and file.is_relative_to(folder) for folder in folders)

    @cached_property
    def _named(self) -> set[str]:
        suite = self._prepared.suite
        paths = [*(kernel.call for kernel in suite.kernels.values()), *(model.load for model in suite.models.values())]
        return packages_of(paths)

    @cached_property
    def _required(self) -> Collection[str]:
        names = set(map(package_name, self._prepared.suite.requirements))
        found = distributions_in(self._prepared.environment.layers)
        return {package for name, each in found if name in names for package in top_level_names(each)}

    @cached_property
    def _installed_from_project(self) -> Collection[str]:
        """A compiled extension often has a name that no file of the checkout has."""
        names = {name for checkout in self._checkouts for name in checkout.project_names}
        return {
            package
            for name, each in distributions_in(self._prepared.environment.layers)
            if name in names or ((folder := installed_from(each)) and folder.is_relative_to(self._prepared.repository))
            for package in top_level_names(each)
        }


def packages_of(paths: Iterable[str]) -> set[str]:
    return {path.partition(":")[0].partition(".")[0] for path in paths}


def _is_installed(file: Path) -> bool:
    return any(part in ("site-packages", "dist-packages") for part in file.parts)
