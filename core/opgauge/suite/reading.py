"""Reading suite files, with each mistake traced to its line."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import Field, ValidationError

from opgauge.errors import OpgaugeError
from opgauge.suite.fields import Many, builtin_suites
from opgauge.suite.model import KnownFailure, Selection, Suite
from opgauge.suite.sections import Mistake, Section

SUITE_NAME = "opgauge.yaml"
MAX_BYTES = 2**21
MAX_DEPTH = 20
MAX_VALUES = 200_000  # with aliases expanded
_MOST_MISTAKES = 10

SectionT = TypeVar("SectionT", bound=Section)


class _Loader(yaml.SafeLoader):
    pass


# YAML 1.1 reads 1e-5 and -.5 as text; 1.2, and everyone who types them, mean numbers.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?((\d+\.?\d*|\.\d+)[eE][-+]?\d+|\.\d+)$"),
    list("-+.0123456789"),
)


class _KnownFile(Section):
    known_failures: Many[KnownFailure] = Field([])


@dataclass(frozen=True)
class SuiteFile:
    suite: Suite
    text: str
    path: Path | None = None


def parse_suite(text: str, name: str = SUITE_NAME) -> SuiteFile:
    return SuiteFile(_parse(Suite, text, name), text)


def read_suite(path: Path, name: str | None = None) -> SuiteFile:
    """`name` is what messages call the file."""
    text = _read(path, name or str(path))
    suite = _parse(Suite, text, name or str(path))
    recorded = known_failures_path(path)
    if recorded.exists():
        known = _parse(_KnownFile, _read(recorded, recorded.name), recorded.name).known_failures
        suite = suite.model_copy(update={"known_failures": [*suite.known_failures, *known]})
    return SuiteFile(suite, text, path)


def read_builtin(name: str) -> Selection:
    return _parse(Selection, builtin_suites()[name], name)


def known_failures_path(suite: Path) -> Path:
    """Recorded failures have a file of their own, so that the suite file is never rewritten."""
    return suite.with_suffix(".known.yaml")


def record_known_failures(suite: Path, reasons: Mapping[str, str], passing: set[str]) -> Path:
    """Adds `reasons` by case id and drops the `passing`; other entries, and reasons already written, stay."""
    path = known_failures_path(suite)
    before = _parse(_KnownFile, _read(path, path.name), path.name).known_failures if path.exists() else []
    merged = {**reasons, **{entry.case: entry.reason for entry in before if entry.case not in passing}}
    entries = [{"case": case, "reason": reason} for case, reason in sorted(merged.items())]
    path.write_text(yaml.safe_dump({"known_failures": entries}, allow_unicode=True, width=200), encoding="utf-8")
    return path


def _read(path: Path, name: str) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise OpgaugeError(f"cannot read the suite file {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise OpgaugeError(f"{name} is not UTF-8 text; save it as UTF-8") from None


def _parse(model: type[SectionT], text: str, name: str) -> SectionT:
    if len(text) > MAX_BYTES:
        raise OpgaugeError(f"{name}: a suite file may be at most {MAX_BYTES >> 20} MiB")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as in what is copied from a web page
    try:
        _check_size(text, name)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            raise OpgaugeError(f"{name} is empty; a suite file needs at least 'framework: torch'")
        _check_duplicates(root, name)
        document = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "it has a tab; use spaces" if "'\\t'" in (error.problem or "") else error.problem
        raise OpgaugeError(f"{name}:{line}: not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise OpgaugeError(f"{name}: not valid YAML: {error}") from None
    try:
        return model.model_validate(document)
    except ValidationError as invalid:
        raise OpgaugeError(
            "\n".join(_describe(each, root, name) for each in invalid.errors()[:_MOST_MISTAKES])
        ) from None


def _check_size(text: str, name: str) -> None:
    """On the stream of events, so that nothing is built from a file that would expand without end."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, MAX_VALUES if any(event.anchor == held for held, _ in opened) else 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        total += 1
        if len(opened) > MAX_DEPTH or total > MAX_VALUES:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise OpgaugeError(
                f"{name}:{line}: a suite file may nest {MAX_DEPTH} deep "
                f"and hold {MAX_VALUES:,} values, aliases expanded"
            )


def _check_duplicates(node: yaml.Node, name: str) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_duplicates(item, name)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if str(key.value) in lines:
                raise OpgaugeError(f"{name}:{line}: the key {key.value!r} is already on line {lines[str(key.value)]}")
            lines[str(key.value)] = line
            _check_duplicates(value, name)


def _describe(error: Mapping[str, Any], root: yaml.Node, name: str) -> str:
    cause = error.get("ctx", {}).get("error")
    path = [*error["loc"], *(cause.path if isinstance(cause, Mistake) else ())]
    if error["type"] == "missing":
        message = "this key is required"
    else:
        message = str(cause) if cause else f"{error['msg'].lower()}, found {str(error['input'])[:60]!r}"
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
    return f"{name}:{_line(root, path)}: {key + ': ' if key else ''}{message}"


def _line(node: yaml.Node, path: Sequence[str | int]) -> int:
    line = node.start_mark.line
    for step in path:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == str(step):
                    line, node = key.start_mark.line, value
                    break
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
    return int(line) + 1


def overruled(file: SuiteFile, search: float | None, sizes: Mapping[str, Any], *, must_fit: bool) -> SuiteFile:
    """With a command line's `--search` and `--size`. The text follows, since reproducers are made from it."""
    if search is None and not sizes:
        return file
    document = file.suite.model_dump(mode="json", exclude_unset=True, exclude={"known_failures"})
    kernels = document.get("kernels", {}).values()
    for name, given in sizes.items():
        named = [
            each
            for each in kernels
            if name in each.get("sizes", ()) or name in str(each.get("shapes")) or "." in name or "examples" in each
        ]
        named = [each for each in named if name in each.get("sizes", ())] or named
        if must_fit and not named:
            raise OpgaugeError(f"--size: no kernel has an axis {name!r}")
        for kernel in named:
            own = kernel.setdefault("sizes", {})
            own[name] = own.get(name, {}) | (given if isinstance(given, dict) else {"values": given})
    sections = [document, *kernels, *document.get("models", {}).values(), document.get("pytest", {})]
    for section in sections if search is not None else ():
        section["search"] = search
    text = yaml.safe_dump(document, sort_keys=False)
    suite = _parse(Suite, text, "the suite, with the command's options")
    return SuiteFile(suite.model_copy(update={"known_failures": file.suite.known_failures}), text, file.path)
