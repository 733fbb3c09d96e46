"""The files of a revision, copied into the cache. The user's checkout is only ever read."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge.records import Revision
from opgauge.revision_names import WORKING_TREE, check_repository, check_revision, pip_requirements
from opgauge_runner import manifests
from opgauge_runner.cache import cache_folder, key_of, made_once
from opgauge_runner.revisions.ignored import MOST_BYTES, ignored_modules

# Git sets these for its hooks; they would point every command here at the user's own repository.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_FACTS = "source.json"
_SUITE_FILE = re.compile(r"(^|/)opgauge(\.known)?\.yaml$")
_SUBMODULE_MODE = "160000 "

# For each site, its address with the password that came in a repository's. Git gets these through its environment,
# so that none is written into a checkout, where a build could read it.
_signed_in: dict[str, str] = {}
_fetched: set[str] | None = None


@dataclass(frozen=True)
class RevisionSource:
    revision: Revision
    root: Path | None  # None for a `pip:` revision
    ignored: frozenset[Path] = frozenset()  # a working tree's modules that git ignores
    notes: tuple[str, ...] = ()
    built_from: str | None = None  # a working tree's files less its suite, an edit of which needs no new build

    @property
    def identity(self) -> str:
        return self.revision.snapshot or self.revision.commit or self.revision.name


def git(folder: Path, *arguments: str) -> str:
    variables = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    variables.update(GIT_TERMINAL_PROMPT="0", GIT_OPTIONAL_LOCKS="0")
    for number, (site, signed_in) in enumerate(_signed_in.items(), int(variables.get("GIT_CONFIG_COUNT") or 0)):
        variables[f"GIT_CONFIG_KEY_{number}"], variables[f"GIT_CONFIG_VALUE_{number}"] = (
            f"url.{signed_in}.insteadOf",
            site,
        )
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    # The work tree of a submodule that was removed is gone, and git would stop at that.
    own = ["--git-dir=.", "--work-tree=."] if "/.git/modules/" in str(folder) and (folder / "HEAD").is_file() else []
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *own, *arguments], capture_output=True, stdin=subprocess.DEVNULL, env=variables
        )
    except FileNotFoundError:
        raise OpgaugeError("git is not installed, or not on PATH") from None
    if done.returncode:
        command = next((each for each in arguments if each.replace("-", "").isalpha() and each[0] != "-"), "")
        raise OpgaugeError(f"git {command} failed: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _git_or_none(folder: Path, *arguments: str) -> str | None:
    try:
        return git(folder, *arguments)
    except OpgaugeError:
        return None


def locate(address: str) -> Path:
    """A local repository's top folder, or an up-to-date mirror of a remote one."""
    check_repository(address)
    local = Path(address).expanduser()
    if local.is_dir():
        return Path(_git_or_none(local, "rev-parse", "--show-toplevel") or local.resolve())
    if ":" not in address:
        raise OpgaugeError(f"the repository {address} does not exist")
    if login := re.match(r"(https?://)[^/]*@([^/]*/)", address):
        _signed_in[login[1] + login[2]] = login[0]
        address = login[1] + login[2] + address[login.end() :]
    stale = _fetched is None or address not in _fetched

    def fetch(mirror: Path) -> str | None:
        """What is wrong with the mirror, if that is why it cannot be fetched into."""
        try:
            git(mirror, "--git-dir=git", "fetch", "--prune", "origin")
            git(mirror, "--git-dir=git", "rev-list", "--max-count=1", "--objects", "--quiet", "--all")
        except OpgaugeError:
            origin = _git_or_none(mirror, "--git-dir=git", "config", "--get", "remote.origin.url")
            if origin and _git_or_none(mirror, "--git-dir=git", "fsck", "--connectivity-only") is not None:
                raise
            return "git cannot read it"
        return None

    mirror = made_once(
        "mirrors",
        key_of(address),
        lambda new: git(new, "clone", "--mirror", "--", address, "git"),
        lambda kept: fetch(kept) if stale else None,
    )
    if _fetched is not None:
        _fetched.add(address)
    return mirror / "git"


@contextmanager
def fetching_once() -> Iterator[None]:
    """For one job, whose steps should all see the same refs. Its passwords are forgotten after it."""
    global _fetched
    _fetched = set()
    try:
        yield
    finally:
        _fetched = None
        _signed_in.clear()


def obtain(repository: Path, name: str) -> RevisionSource:
    check_revision(name)
    if pip_requirements(name) is not None:
        return RevisionSource(Revision(name=name), None)
    if name == WORKING_TREE:
        return _working_tree(repository)
    commit = commit_of(repository, name)
    subject = os.fsencode(git(repository, "log", "-1", "--format=%s", commit)).decode(errors="replace")
    folder = made_once(
        "sources", key_of(repository, commit), lambda new: _check_out(repository, commit, new / "tree", repository)
    )
    return RevisionSource(Revision(name=name, commit=commit, subject=subject), folder / "tree")


def commit_of(repository: Path, name: str) -> str:
    check_revision(name)
    try:
        git(repository, "rev-parse", "--git-dir")
    except OpgaugeError as error:
        if "safe.directory" in str(error) or not shutil.which("git"):  # its own words say what to do
            raise
        raise OpgaugeError(
            f"{repository} is not a git repository, so it has no revision {name!r}; see --repo"
        ) from None
    # In two steps, since a suffix would change the meaning of some refs.
    target = _git_or_none(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", name)
    commit = target and _git_or_none(repository, "rev-parse", "--verify", "--quiet", f"{target}^{{commit}}")
    if not commit:
        shallow = git(repository, "rev-parse", "--is-shallow-repository") == "true"
        hint = f"; the clone is shallow, so try 'git fetch --unshallow' or 'git fetch origin {name}'" if shallow else ""
        raise OpgaugeError(f"{name!r} is not a commit of {repository}{hint}")
    return commit


def obtain_again(repository: Path, revision: Revision) -> RevisionSource:
    """The very files that a report was made from, even if its refs or its working tree have moved since."""
    kept = cache_folder("sources") / str(revision.snapshot) / "tree"
    if revision.snapshot and (kept.parent / _FACTS).exists() and not manifests.damage(kept.parent):
        ignored, built_from = json.loads((kept.parent / _FACTS).read_text())
        return RevisionSource(revision, kept, frozenset(map(Path, ignored)), (), built_from)
    return obtain(repository, revision.name if revision.snapshot else revision.commit or revision.name)


def _clone(repository: Path, tree: Path) -> None:
    git(tree.parent, "clone", "--quiet", "--shared", "--no-checkout", "--", str(repository), str(tree))


def _check_out(repository: Path, commit: str, tree: Path, checkout: Path) -> None:
    """`checkout` is where the user has this repository's files, and so its submodules."""
    _clone(repository, tree)
    if git(repository, "rev-parse", "--is-shallow-repository") == "true":
        # Such a clone shares no objects, and gets only the branches.
        git(tree, "fetch", "--quiet", "--update-shallow", "origin", commit)
    git(tree, "checkout", "--quiet", "--detach", commit)
    if not (submodules := _submodules(tree)):
        return
    # Relative submodule addresses are relative to where the repository came from.
    origin = _git_or_none(repository, "config", "--get", "remote.origin.url") or str(repository)
    git(tree, "remote", "set-url", "origin", origin)
    # A remote repository must not get to name paths on this machine.
    local = origin.startswith(("/", "file://"))
    policy = f"protocol.file.allow={'always' if local else 'user'}"
    for path, wanted in submodules.items():
        # The user's own clone needs no network, and has the commits that were never pushed.
        clones = _clones_of_submodule(repository, checkout / path)
        if clone := next((each for each in clones if _has_commit(each, wanted)), None):
            _check_out(clone, wanted, tree / path, checkout / path)
        elif (tree / ".gitmodules").exists():
            update = ["submodule", "update", "--quiet", "--init", "--recursive"]
            git(tree, "--literal-pathspecs", "-c", policy, *update, "--", str(path))


def _submodules(checkout: Path) -> dict[Path, str]:
    """Their commits, by path."""
    entries = (entry.partition("\t") for entry in git(checkout, "ls-files", "-z", "--stage").split("\0"))
    return {Path(path): facts.split()[1] for facts, _, path in entries if facts.startswith(_SUBMODULE_MODE)}


def _clones_of_submodule(repository: Path, checkout: Path) -> Iterator[Path]:
    if (checkout / ".git").exists():
        yield checkout
    # Git keeps them there also after a submodule was moved or removed.
    for parent, folders, files in os.walk(repository / git(repository, "rev-parse", "--git-common-dir") / "modules"):
        if "HEAD" in files:
            folders.clear()
            yield Path(parent)


def _has_commit(repository: Path, commit: str) -> bool:
    return _git_or_none(repository, "cat-file", "-e", f"{commit}^{{commit}}") is not None


def _working_tree(repository: Path) -> RevisionSource:
    files = _files_of(repository)
    commit = _git_or_none(repository, "rev-parse", "--verify", "--quiet", "HEAD")
    ignored, too_large = ignored_modules(repository, _ignored_in(repository))
    files = sorted({*files, *ignored})
    listed = [(str(file), _fingerprint(repository / file)) for file in files]
    snapshot = key_of(commit, listed)
    built_from = key_of(commit, [each for each in listed if not _SUITE_FILE.search(each[0])])

    def copy(folder: Path) -> None:
        tree = folder / "tree"
        if commit:  # builds ask git for their version
            _clone(repository, tree)
            git(tree, "reset", "--quiet")
        tree.mkdir(exist_ok=True)
        for file in files:
            (tree / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(repository / file, tree / file, follow_symlinks=False)
        (folder / _FACTS).write_text(json.dumps([list(map(str, ignored)), built_from]))

    revision = Revision(name=WORKING_TREE, commit=commit, snapshot=snapshot)
    notes = tuple(
        f"The working tree ran without the modules in {each}, which git ignores and which is too large to copy "
        f"({MOST_BYTES >> 20} MiB in all are taken)."
        for each in too_large
    )
    return RevisionSource(
        revision, made_once("sources", snapshot, copy) / "tree", frozenset(ignored), notes, built_from
    )


def working_files(repository: Path) -> list[Path]:
    """Those that the working tree runs with, relative to its top."""
    return [*_files_of(repository), *ignored_modules(repository, _ignored_in(repository))[0]]


def _ignored_in(folder: Path) -> list[Path]:
    """Files, and folders that are ignored whole; in submodules too."""
    listed = _git_or_none(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    entries = {Path(name) for name in (listed or "").split("\0") if name and name != "./"}
    submodules = [
        path for path in (_submodules(folder) if listed is not None else ()) if (folder / path / ".git").exists()
    ]
    inner = [path / entry for path in submodules for entry in _ignored_in(folder / path)]
    return [*sorted(entry for entry in entries if entries.isdisjoint(entry.parents)), *inner]


def _fingerprint(file: Path) -> object:
    if file.is_symlink():
        return file.readlink()
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha1").hexdigest(), os.access(file, os.X_OK)


def _files_of(folder: Path) -> list[Path]:
    """Tracked files and new ones that git does not ignore, in submodules too, relative to `folder`."""
    listed = _git_or_none(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if listed is None:
        names = [entry.name for entry in folder.iterdir() if not entry.name.startswith((".", "__pycache__"))]
    else:
        names = [name for name in listed.split("\0") if name and name != "./"]
    files = []
    for name in sorted(set(names)):
        entry = folder / name
        if entry.is_relative_to(cache_folder()) and not folder.is_relative_to(cache_folder()):
            continue
        if entry.is_symlink() or entry.is_file():
            files.append(Path(name))
        elif entry.is_dir() and not (entry / "pyvenv.cfg").exists():
            files += [name / inner for inner in _files_of(entry)]
    return files
