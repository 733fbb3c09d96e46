"""Which files and lines differ between two revisions."""

import difflib
import filecmp
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

_MOST_DIFFED_BYTES = 1 << 20
_DOCUMENTS = (".md", ".rst", ".adoc")
_DOCUMENT_NAMES = ("LICENSE", "NOTICE", "AUTHORS", "CHANGELOG", "README", "CODEOWNERS")
_PICTURES = (".png", ".svg", ".jpg", ".gif", ".txt", ".html")


def changed_files(base: Path, head: Path) -> list[str]:
    """By their paths in the repository, whichever side has them."""
    before, after = (set(_files(root)) for root in (base, head))
    _, differing, unreadable = filecmp.cmpfiles(base, head, sorted(before & after), shallow=False)
    links = [
        name
        for name in unreadable
        if not (
            (base / name).is_symlink()
            and (head / name).is_symlink()
            and (base / name).readlink() == (head / name).readlink()
        )
    ]
    return sorted({*differing, *links, *(before ^ after)})


def _files(root: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        folders[:] = [each for each in folders if each not in (".git", "__pycache__")]
        links = [each for each in folders if Path(folder, each).is_symlink()]
        yield from (str(Path(folder, name).relative_to(root)) for name in (*names, *links) if name != ".git")


def is_document(name: str) -> bool:
    path = PurePosixPath(name)
    is_named = path.stem.upper() in _DOCUMENT_NAMES and path.suffix in ("", ".txt")
    return path.suffix in _DOCUMENTS or is_named or (path.parts[0] in ("doc", "docs") and path.suffix in _PICTURES)


def lines_of(file: Path) -> list[str]:
    """Empty for a file that is gone, or too large to be source."""
    if not file.is_file() or file.stat().st_size > _MOST_DIFFED_BYTES:
        return []
    return [line.decode(errors="replace") for line in file.read_bytes().splitlines()]


def has_deletions(before: Sequence[str], after: Sequence[str]) -> bool:
    return any(kind == "delete" for kind, *_ in difflib.SequenceMatcher(None, before, after).get_opcodes())


def changed_lines(before: Sequence[str], after: Sequence[str]) -> list[int]:
    """Of the head, counted from 1."""
    edits = difflib.SequenceMatcher(None, before, after).get_opcodes()
    return [
        line + 1 for kind, _, _, start, stop in edits if kind in ("replace", "insert") for line in range(start, stop)
    ]
