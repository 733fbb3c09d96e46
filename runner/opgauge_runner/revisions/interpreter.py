"""The Python that builds and probes run in: opgauge's own, or the one that OPGAUGE_PYTHON names.

Nothing is installed into the other one, and of opgauge's environment it sees only the probe's code and the backends.
"""

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distributions, entry_points
from importlib.util import find_spec
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge.suite.fields import FRAMEWORK_FINDERS
from opgauge_runner.cache import key_of, made_once
from opgauge_runner.revisions.commands import environment_without_secrets

VARIABLE = "OPGAUGE_PYTHON"
OLDEST = (3, 9)
_BACKENDS = "opgauge.backends"
_ANSWER_SECONDS = 120
_QUESTION = """
import json, site, sys
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
folders = user + site.getsitepackages()
print("\\n" + json.dumps([sys.executable, sys.version, sys.version_info[:2], sys.prefix, folders]))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    release: tuple[int, int]
    prefix: Path
    folders: tuple[Path, ...]  # with its packages, nearest first
    is_own: bool

    @cached_property
    def key(self) -> str:
        # The folders' names hold each package's version, and cost far less to read than their metadata.
        packages = [sorted(entry.name for entry in folder.glob("*-info")) for folder in self.folders]
        return key_of(self.version, self.prefix, self.folders, packages)

    @cached_property
    def backends(self) -> dict[str, str]:
        """Those installed in it, by name."""
        found = distributions(path=list(map(str, self.folders)))
        return {each.name: each.value for package in found for each in package.entry_points.select(group=_BACKENDS)}

    def has(self, package: str) -> bool:
        return any((folder / package).is_dir() for folder in self.folders)

    def layers(self) -> tuple[Path, ...]:
        """What a revision's environment inherits."""
        return self.folders if self.is_own else (self._lent_code(), *self.folders)

    def make_venv(self, folder: Path) -> None:
        if self.is_own:
            venv.create(folder, symlinks=True)
        else:
            _output_of(self.executable, "-m", "venv", "--without-pip", str(folder))

    def _lent_code(self) -> Path:
        """A folder that looks like an installation of opgauge's runner, and of the backends that this Python lacks."""
        backends = {each.name: each.value for each in entry_points(group=_BACKENDS) if each.name not in self.backends}
        packages = {"opgauge", "opgauge_runner", *(each.partition(":")[0].split(".")[0] for each in backends.values())}
        specs = filter(None, map(find_spec, sorted(packages)))
        places = [Path(next(iter(spec.submodule_search_locations or ()), spec.origin) or "") for spec in specs]
        lines = [f"[{_BACKENDS}]", *(f"{name} = {value}" for name, value in backends.items())]
        lines += ["[pytest11]", "opgauge = opgauge_runner.pytest_plugin.plugin"]

        def link(folder: Path) -> None:
            for place in places:
                (folder / place.name).symlink_to(place)
            (info := folder / "opgauge-0.dist-info").mkdir()
            (info / "METADATA").write_text("Metadata-Version: 2.1\nName: opgauge\nVersion: 0\n")
            (info / "entry_points.txt").write_text("\n".join(lines))

        return made_once("probes", key_of(places, lines), link)


def interpreter() -> Interpreter:
    return _examined(os.environ.get(VARIABLE, "").strip(), os.environ.get("PYTHONPATH", ""))


def forget_interpreter() -> None:
    """Has its packages looked at anew."""
    _examined.cache_clear()


@cache
def _examined(given: str, python_path: str) -> Interpreter:
    executable, version, release, prefix = sys.executable, sys.version, list(sys.version_info[:2]), sys.prefix
    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    if given:
        answer = _output_of(_executable(given), "-c", _QUESTION)
        try:
            executable, version, release, prefix, folders = json.loads(answer.splitlines()[-1])
        except (ValueError, TypeError, IndexError):
            raise OpgaugeError(f"--python: {given} does not answer as a Python does") from None
    if tuple(release) < OLDEST:
        raise OpgaugeError(f"--python: {given} is Python {version.split()[0]}, and opgauge needs 3.9 or later there")
    present = (Path(each).resolve() for each in (*python_path.split(os.pathsep), *folders) if each)
    kept = tuple(dict.fromkeys(folder for folder in present if folder.is_dir()))
    return Interpreter(executable, version, (release[0], release[1]), Path(prefix), kept, prefix == sys.prefix)


def _executable(given: str) -> str:
    """An environment's folder stands for its Python."""
    path = Path(given).expanduser()
    if found := shutil.which(path / "bin" / "python" if path.is_dir() else path):
        return str(Path(found).absolute())
    raise OpgaugeError(f"--python: there is no program {given}; give the path of a Python interpreter")


def _output_of(executable: str, *arguments: str) -> str:
    try:
        with tempfile.TemporaryDirectory() as empty:  # the current folder is on Python's import path
            done = subprocess.run(
                [executable, "-B", *arguments],
                cwd=empty,
                env=environment_without_secrets(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_ANSWER_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not answer"
        raise OpgaugeError(f"--python: cannot run {executable}: {cause}") from None
    if done.returncode:
        last_words = "".join(done.stderr.strip().splitlines()[-1:])
        raise OpgaugeError(f"--python: {executable} ended with status {done.returncode}. {last_words}".strip())
    return done.stdout


FRAMEWORK_FINDERS.append(lambda: interpreter().backends if os.environ.get(VARIABLE) else ())
