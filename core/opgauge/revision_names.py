"""What may name a revision or a repository. These reach git and pip, so none may read as an option."""

import re

from packaging.requirements import InvalidRequirement, Requirement

from opgauge.errors import OpgaugeError

WORKING_TREE = "."
PIP_PREFIX = "pip:"
MAX_NAME_LENGTH = 1000


def pip_requirements(revision: str) -> list[str] | None:
    """The requirements of a `pip:` revision, or None for any other kind."""
    if not revision.startswith(PIP_PREFIX):
        return None
    requirements = revision.removeprefix(PIP_PREFIX).split()
    if not requirements:
        raise OpgaugeError("'pip:' needs a requirement after it, as in pip:numpy==2.2.6")
    for requirement in requirements:
        check_requirement(requirement)
    return requirements


def is_wheel_path(requirement: str) -> bool:
    return requirement.endswith(".whl") and "://" not in requirement and not requirement.startswith("-")


def check_requirement(requirement: str) -> None:
    if is_wheel_path(requirement):
        return
    try:
        url = Requirement(requirement).url
    except InvalidRequirement:
        raise OpgaugeError(f"{requirement!r} is neither a requirement such as numpy==2.2.6 nor a wheel") from None
    if url:
        raise OpgaugeError(f"the requirement {requirement!r} names a URL; give a package name or a wheel's path")


def check_revision(revision: str) -> None:
    if len(revision) > MAX_NAME_LENGTH:
        raise OpgaugeError(f"a revision may be at most {MAX_NAME_LENGTH} characters long")
    if pip_requirements(revision) is None and not re.fullmatch(r"[^\s\x00-\x1f:-][^\s\x00-\x1f:]*", revision):
        raise OpgaugeError(f"{revision!r} is not a revision: give a git ref, '.' or pip:REQUIREMENT")


def check_repository(address: str) -> None:
    # `transport::address` makes git run a helper program.
    if not address or len(address) > MAX_NAME_LENGTH or re.search(r"^-|^[\w+.-]+::|[\x00-\x1f]", address):
        raise OpgaugeError(f"{address[:100]!r} is not a repository: give a git URL or a path")
