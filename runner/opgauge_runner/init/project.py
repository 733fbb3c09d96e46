"""What a repository's packaging says that it needs. No package is ever proposed that the project does not name."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from opgauge_runner.revisions.interpreter import interpreter
from opgauge_runner.revisions.packages import distributions_in

# Packages that are imported under another name.
_IMPORTED_AS = {"PIL": "pillow", "cv2": "opencv-python", "sklearn": "scikit-learn", "skimage": "scikit-image",
                "yaml": "pyyaml"}  # fmt: skip
_LISTS = ("requirements*.txt", "requirements/*.txt", "setup.cfg")


def is_installable(root: Path) -> bool:
    return bool(_pyproject(root).keys() & {"project", "build-system"}) or (root / "setup.py").exists()


def requirement_for(module: str, root: Path) -> str | None:
    """What the project asks for that would bring this module."""
    name = canonicalize_name(_IMPORTED_AS.get(module, module))
    project = _pyproject(root)
    groups = [*project.get("project", {}).get("optional-dependencies", {}).values()]
    groups += project.get("dependency-groups", {}).values()
    texts = [*project.get("project", {}).get("dependencies", []), *(each for group in groups for each in group)]
    texts += [
        line.partition("#")[0] for each in _LISTS for file in root.glob(each) for line in _text(file).splitlines()
    ]
    # A setup.py may compute its lists. Of its other strings, one with a version can hardly be anything else.
    setup = _text(root / "setup.py")
    texts += re.findall(r"""["']([\w.-]+\s*[<>=~!]=[^"'\n]*)["']""", setup)
    texts += re.findall(r"""["']([\w.-]+)["']""", "".join(re.findall(r"_requires?\s*=\s*\[([^]]*)", setup)))
    return next((str(each) for each in _parsed(texts) if canonicalize_name(each.name) == name), None)


def missing_for_build(root: Path) -> list[str]:
    """Without isolation, pip leaves them to its caller."""
    wanted = _parsed(_pyproject(root).get("build-system", {}).get("requires", ["setuptools"]))
    installed = dict(reversed([*distributions_in(interpreter().folders)]))

    def is_there(requirement: Requirement) -> bool:
        if found := installed.get(canonicalize_name(requirement.name)):
            return requirement.specifier.contains(found.version, prereleases=True)
        return requirement.name == "wheel"  # setuptools has long done without it

    return [str(each) for each in wanted if not is_there(each)]


def _parsed(texts: Iterable[Any]) -> Iterator[Requirement]:
    python = {"python_version": "{}.{}".format(*interpreter().release)}
    for text in texts:
        with suppress(InvalidRequirement):
            requirement = Requirement(str(text).strip())
            if not requirement.url and (requirement.marker is None or requirement.marker.evaluate(python)):
                requirement.marker = None
                yield requirement


def _pyproject(root: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(root / "pyproject.toml"))
    except ValueError:
        return {}  # a build would say what is wrong with it


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
