"""Which suite file each revision runs with. The base keeps its own, or a commit could loosen what it is held to."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge.reporting.text import revision_label
from opgauge.suite.reading import SuiteFile, parse_suite, read_suite
from opgauge_runner.revisions.sources import RevisionSource, git


@dataclass(frozen=True)
class SuiteChoice:
    repository: Path  # its top
    start: Path  # the folder in it that the user is in, or has named
    name: str  # of the file in the repository
    file: Path | None = None  # given in its place
    text: str | None = None

    def in_working_tree(self) -> Path | None:
        return next((path for path in (self.repository / each for each in self._places()) if path.exists()), None)

    def of_head(self, head: RevisionSource) -> SuiteFile:
        if self.text:
            return parse_suite(self.text)
        if self.file:
            return read_suite(self.file)
        if own := _first_of(head, self._places()):
            return _read(head, own)
        if path := self.in_working_tree():  # for `pip:` revisions, and for commits older than the suite file
            return read_suite(path)
        raise OpgaugeError(
            f"the revision {head.revision.name!r} has no {self.name}. Write one with 'opgauge init' "
            "(it needs no more than 'framework: torch'), or name a suite file with --suite"
        )

    def of_base(
        self, base: RevisionSource, head: RevisionSource, head_suite: SuiteFile
    ) -> tuple[RevisionSource, SuiteFile]:
        """The source comes back with a note where the base's suite is not the plain choice."""

        def noting(suite_file: SuiteFile, note: str) -> tuple[RevisionSource, SuiteFile]:
            return replace(base, notes=(*base.notes, note)), suite_file

        places = self._places_in_base(head, head_suite)
        if base.root is None or not places:
            return base, head_suite
        label = revision_label(base.revision)
        if not (own := _first_of(base, places) or _moved(base, head, places[0].name)):
            return noting(head_suite, f"The base, {label}, has no {places[0]}, and runs with the head's.")
        try:
            suite_file = _read(base, own)
        except OpgaugeError as error:  # the commit that mends a broken suite file must be able to pass
            return noting(head_suite, f"The base runs with the head's suite, as its own cannot be read: {error}")
        if self.file and suite_file.suite != head_suite.suite:
            note = f"--suite names the head's own {places[0]}, so the base keeps to its version of that file."
            return noting(suite_file, f"{note} A copy outside the repository would serve both sides.")
        return base, suite_file

    def _places(self) -> list[Path]:
        """Relative to the top, the nearest first."""
        start = self.start.expanduser().resolve()
        folder = start.relative_to(self.repository) if start.is_relative_to(self.repository) else Path()
        return [each / self.name for each in (folder, *folder.parents)]

    def _places_in_base(self, head: RevisionSource, head_suite: SuiteFile) -> list[Path]:
        """None where the user's file or text serves both sides: it is not one that the head brings."""
        if not self.file:
            return [] if self.text else self._places()
        if head.root and (file := self.file.resolve()).is_relative_to(self.repository):
            place = file.relative_to(self.repository)
            with suppress(OpgaugeError):
                if _read(head, place).suite == head_suite.suite:
                    return [place]
        return []


def _first_of(source: RevisionSource, places: list[Path]) -> Path | None:
    return next((each for each in places if source.root and (source.root / each).exists()), None)


def _moved(base: RevisionSource, head: RevisionSource, name: str) -> Path | None:
    """The base's one file of that name that the head no longer has."""
    if not (base.root and head.root and base.revision.commit):
        return None
    listed = map(Path, git(base.root, "ls-files", "-z").split("\0"))
    gone = [each for each in listed if each.name == name and not (head.root / each).exists()]
    return gone[0] if len(gone) == 1 else None


def _read(source: RevisionSource, place: Path) -> SuiteFile:
    assert source.root is not None
    return read_suite(source.root / place, f"{'' if source.revision.snapshot else source.revision.name + ':'}{place}")
