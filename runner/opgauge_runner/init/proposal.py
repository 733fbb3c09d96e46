"""The text of a first suite file."""

import json
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from opgauge_runner.init.matching import Match, match_functions
from opgauge_runner.init.survey import Survey, is_installable, survey

# A module that imports several takes the arrays of the first.
_FRAMEWORKS = ("torch", "jax", "paddle", "tvm", "onnxruntime", "numpy")
_BUILT_IN_ASSERTION = re.compile(r"\bassert_(allclose|close)\b")
_OWN_ASSERTION = re.compile(r"\bself\.(assert\w*(?:Rtol|All[Cc]lose|Close)\w*)\(")
_PIP_BUILD = "pip install --no-build-isolation ."


@dataclass(frozen=True)
class Proposal:
    text: str
    framework: str
    matches: list[Match]
    tests: list[str]


def propose(root: Path, framework: str | None = None) -> Proposal:
    found = survey(root)
    matches = match_functions(found.functions)
    votes = Counter(filter(None, (_framework_of(match.function.imports) for match in matches)))
    framework = framework or next((name for name, _ in votes.most_common(1)), _framework_of(found.imports) or "numpy")
    build = _build(found, matches)
    matches = [
        match._replace(obstacle=match.obstacle or _obstacle(match, found, framework, build)) for match in matches
    ]
    recorded = [
        path for path, text in found.tests.items() if _BUILT_IN_ASSERTION.search(text) or _OWN_ASSERTION.search(text)
    ]
    tests = sorted({_test_root(path) for path in recorded})
    own_assertions = sorted({name for path in recorded for name in _OWN_ASSERTION.findall(found.tests[path])})
    requirements = _missing_build_requirements(root) if build == _PIP_BUILD else []
    requirements += ["pytest"] if tests and not find_spec("pytest") else []
    has_work = bool(tests) or any(not match.obstacle for match in matches)
    sections = [
        _head(framework),
        _building(build, requirements),
        _kernels(matches),
        _tests(tests, own_assertions),
        _rest(has_work=has_work),
    ]
    return Proposal("\n\n".join("\n".join(lines) for lines in sections) + "\n", framework, matches, tests)


def _framework_of(imports: Iterable[str]) -> str | None:
    return next((name for name in _FRAMEWORKS if name in imports), None)


def _missing_imports(match: Match, found: Survey) -> list[str]:
    foreign = match.function.imports - found.own_modules - sys.stdlib_module_names
    return sorted(name for name in foreign if not find_spec(name))


def _build(found: Survey, matches: list[Match]) -> str | None:
    lacks_packages = any(_missing_imports(match, found) for match in matches)
    if is_installable(found.root) and (found.has_compiled_sources or found.needs_installing or lacks_packages):
        return _PIP_BUILD
    return "make" if found.has_compiled_sources and (found.root / "Makefile").exists() else None


def _obstacle(match: Match, found: Survey, framework: str, build: str | None) -> str | None:
    own = _framework_of(match.function.imports)
    if own not in (None, framework):
        return f"it seems to take the arrays of {own}"
    if match.function.compiled and not build and found.has_compiled_sources:
        return "it needs a 'build'"
    if build != _PIP_BUILD and (missing := _missing_imports(match, found)):
        return f"it needs {', '.join(missing)} under 'requirements'"
    return None


def _test_root(path: Path) -> str:
    folder = next((folder for folder in reversed(path.parents) if folder.name in ("test", "tests")), path)
    return folder.as_posix()


def _missing_build_requirements(root: Path) -> list[str]:
    """Without isolation, pip leaves them to its caller."""
    try:
        project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8-sig"))
        wanted = [Requirement(each) for each in project.get("build-system", {}).get("requires", [])]
    except (OSError, ValueError, InvalidRequirement):
        return []
    return [str(each) for each in wanted if not each.url and not _is_installed(each)]


def _is_installed(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(distribution(requirement.name).version, prereleases=True)
    except PackageNotFoundError:
        return requirement.name == "wheel"  # setuptools has long done without it


def _listed(values: Iterable[str]) -> str:
    plain = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z_][\w./-]*", re.IGNORECASE)
    return f"[{', '.join(each if plain.fullmatch(each) else json.dumps(each) for each in values)}]"


def _head(framework: str) -> Iterator[str]:
    yield "# `opgauge run` checks this on the working tree, and `opgauge compare HEAD .` looks for regressions."
    yield "# For completion in an editor, save `opgauge schema` as opgauge.schema.json, and start this file with"
    yield "# the comment 'yaml-language-server: $schema=opgauge.schema.json'."
    yield ""
    yield "# The kind of array that the kernels take, and where."
    yield f"framework: {framework}"
    yield "device: cpu"
    yield "# Add those that the kernels support: float64, float16, bfloat16, complex64, int32 and others."
    yield "dtypes: [float32]"


def _building(build: str | None, requirements: list[str]) -> Iterator[str]:
    yield "# A shell command, run once in a checkout of each revision. Without it, the checkout is imported as it is."
    yield f"build: {build}" if build else f"# build: {_PIP_BUILD}"
    yield "# Installed for each revision, over the packages that opgauge itself runs with."
    yield f"requirements: {_listed(requirements)}" if requirements else "# requirements: [scipy]"


def _kernels(matches: list[Match]) -> Iterator[str]:
    yield "# Functions that compute an op of the catalogue (`opgauge ops`), which has their references and inputs."
    yield "# These were matched by name, so remove any that computes something else."
    yield "kernels:"
    for match in matches:
        call = f"{match.function.module}:{match.function.name}"
        entry = (
            f"{match.name}: {call}" if match.name == match.op else f'{match.name}: {{call: "{call}", op: {match.op}}}'
        )
        yield f"  # {entry}  # {match.obstacle}" if match.obstacle else f"  {entry}"
    yield "  # Any other function needs a reference, which takes and returns float64 NumPy arrays:"
    yield "  # swiglu:"
    yield "  #   call: mylib.kernels:swiglu"
    yield "  #   reference: mylib.references:swiglu"
    yield "  #   shapes: [[[256, 67], [256, 67]]]"


def _tests(tests: list[str], assertions: list[str]) -> Iterator[str]:
    yield "# Each assert_allclose and assert_close of these tests is a case too, flagged if it drifts while it passes."
    yield from ("pytest:", f"  tests: {_listed(tests)}") if tests else ("# pytest:", "#   tests: [tests]")
    if assertions:
        yield f"  assertions: {_listed(assertions)}"


def _rest(*, has_work: bool) -> Iterator[str]:
    if not has_work:
        yield "# The framework's own ops, until there is a kernel above."
        yield "include: [smoke]"
        yield ""
    yield "# A profile's name (default, torch, numpy and others), {ulp: 4}, or {rtol: 1e-5, atol: 1e-8}."
    yield "tolerance: default"
    yield ""
    yield "latency:"
    yield "  threshold: 0.03  # the least slowdown that counts"
    yield "  # shapes: [[256, 1024]]  # time these, in place of the catalogue's sizes"
