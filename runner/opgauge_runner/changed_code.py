"""What a commit changed: which kernels it can have touched, and which of its lines the cases ran."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath

from opgauge.calls.results import Trace
from opgauge.records import ChangedFile
from opgauge.suite.model import Suite
from opgauge_runner.revisions.changes import changed_files, changed_lines, has_deletions, is_document, lines_of
from opgauge_runner.revisions.imports import Imports
from opgauge_runner.revisions.preparation import Prepared
from opgauge_runner.revisions.statements import statements_by_line

_NATIVE = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".h",
    ".hpp",
    ".cu",
    ".cuh",
    ".hip",
    ".metal",
    ".mm",
    ".cl",
    ".pyx",
    ".rs",
    ".f90",
    ".ptx",
)
_BUILD_FILES = ("setup.py", "conftest.py", "sitecustomize.py")
_CONTEXT_LINES, _MOST_LINES_SHOWN = 2, 400


class ChangedCode:
    def __init__(self, base: Prepared, head: Prepared) -> None:
        self._base, self._head = base, head
        self._roots = (base.source.root, head.source.root) if base.source.root and head.source.root else None
        self.files = changed_files(*self._roots) if self._roots else []
        self._texts = {
            name: lines_of(self._roots[1] / name)
            for name in self.files
            if self._roots and name.endswith((".py", *_NATIVE))
        }
        self.lines = {
            name: changed_lines(lines_of(self._roots[0] / name), text)
            for name, text in self._texts.items()
            if self._roots
        }
        self._ran: dict[str, set[int]] = defaultdict(set)
        self._jumps: dict[tuple[str, int, int], set[int]] = defaultdict(set)
        self._launched: set[str] = set()
        self.has_untraced = False  # a source has run cases that may have run any line

    def untouched(self, suite: Suite) -> set[str]:
        """The kernels that the commit cannot have touched. Any doubt touches all."""
        base, head = self._base, self._head
        code = [name for name in self.files if not is_document(name)]
        is_python = all(name.endswith(".py") and PurePosixPath(name).name not in _BUILD_FILES for name in code)
        # A build may make anything of any file. Nor is a comparison of a commit with itself to be spared.
        is_built = base.installs or head.installs or base.environment != head.environment
        if not self.files or not is_python or is_built or head.has_unversioned_files or base.suite != head.suite:
            return set()
        return {name for name in suite.kernels if (reach := self.reach_of(name)) is not None and not reach & set(code)}

    @cached_property
    def _imports(self) -> list[tuple[Prepared, Imports]]:
        return [(side, Imports(side.import_folders)) for side in (self._base, self._head)]

    def reach_of(self, name: str) -> set[str] | None:
        """The files that a kernel and its oracle can load, on either side."""
        found: set[str] = set()
        for side, imports in self._imports:
            kernel = side.suite.kernels.get(name)
            if kernel is None or side.root is None:
                return None
            for path in [kernel.call, *kernel.oracle_paths]:
                if (files := imports.reach(path.partition(":")[0])) is None and (
                    path == kernel.call or not path.startswith(("torch", "numpy", "scipy", "jax"))
                ):
                    return None
                found |= {str(file.relative_to(side.root)) for file in files or () if file.is_relative_to(side.root)}
        return found

    def nearness(self, code: tuple[str, int] | None) -> float:
        """Of the changes to a kernel's definition, in lines. What is nearest goes first."""
        near = [
            abs(line - code[1])
            for name, lines in self.lines.items()
            if code and code[0].endswith(f"/{name}")
            for line in lines
        ]
        is_in_file = code and any(code[0].endswith(f"/{name}") for name in self.files)
        return min(near, default=1e6 if is_in_file else math.inf)

    def changed_lines_in(self, trace: Trace) -> int:
        return sum(
            len({step[1] for step in trace.steps.get(name, ())} & set(lines)) for name, lines in self.lines.items()
        )

    def touches(self, traces: Iterable[Trace]) -> bool:
        """Whether the calls ran code of a changed file, or may have."""
        is_python = all(name.endswith(".py") or is_document(name) for name in self.files)
        return not is_python or any(trace.steps.keys() & self.lines.keys() for trace in traces)

    def may_affect(self, trace: Trace | None) -> bool:
        """Whether a call with this path can behave otherwise on the head."""
        base, head, code = self._base, self._head, [name for name in self.files if not is_document(name)]
        if base.environment != head.environment or not self._roots:
            return True
        if not (trace and code and all(name.endswith(".py") for name in code) and self._shows_in_lines):
            return bool(code)
        return bool(self.changed_lines_in(trace) or trace.launches or not trace.steps)

    @cached_property
    def _shows_in_lines(self) -> bool:
        """Whether a call must run a changed line to meet a change. A deleted line leaves none to run."""
        assert self._roots is not None
        texts = ((lines_of(self._roots[0] / name), text) for name, text in self._texts.items())
        return self.is_inside_functions and not any(has_deletions(*each) for each in texts)

    @cached_property
    def is_inside_functions(self) -> bool:
        """Whether the commit changes only what runs when it is called, and no constant that other files may read."""
        with suppress(SyntaxError, ValueError):
            statements = {name: statements_by_line("\n".join(text)) for name, text in self._texts.items()}
            return bool(self.files) and all(
                lines and all(statements[name][line].at_import is False for line in lines if line in statements[name])
                for name, lines in self.lines.items()
            )
        return False

    def note(self, trace: Trace) -> None:
        for name in trace.steps.keys() & self.lines.keys():
            self._ran[name] |= {line for _, line, _ in trace.steps[name]}
            for line, jump, target in trace.branches.get(name, ()):
                self._jumps[name, line, jump].add(target)
        self._launched |= {each.split(":")[1] for each in trace.launches}

    def changes(self, loaded: Collection[str], of_oracles: Collection[str], *, has_untraced: bool) -> list[ChangedFile]:
        """`loaded` are the files that the kernels' processes imported. `has_untraced` cases may have run any line."""
        found = []
        for name, lines in self.lines.items():
            is_loaded = name in self._ran or name in loaded
            if not lines or (
                not is_loaded
                and (
                    _is_no_kernel(name)
                    or any(
                        f"/{name}".endswith(f"/{each.partition(':')[0].replace('.', '/')}.py") for each in of_oracles
                    )
                )
            ):
                continue
            change = (
                self._of_python(name, is_loaded, has_untraced or self.has_untraced)
                if name.endswith(".py")
                else ChangedFile(file=name, unknown=lines, remark="compiled code cannot be traced")
            )
            if change.run or change.not_run or change.unknown:
                text = self._texts[name]
                shown = sorted(
                    {
                        at
                        for line in lines
                        for at in range(max(line - _CONTEXT_LINES, 1), min(line + _CONTEXT_LINES, len(text)) + 1)
                    }
                )
                found.append(
                    change.model_copy(
                        update={"text": {at: text[at - 1][:200] for at in shown if len(shown) <= _MOST_LINES_SHOWN}}
                    )
                )
        return found

    def _of_python(self, name: str, is_loaded: bool, has_untraced: bool) -> ChangedFile:
        try:
            statements = statements_by_line("\n".join(self._texts[name]).lstrip("\ufeff"))
        except (SyntaxError, ValueError):
            return ChangedFile(file=name, not_run=self.lines[name], remark="it is not valid Python")
        ran, remarks = self._ran.get(name, set()), []
        one_way = {line for (file, line, _), targets in self._jumps.items() if file == name and len(targets) < 2}
        found: dict[str, list[int]] = {"run": [], "not_run": [], "unknown": []}
        for line in (each for each in self.lines[name] if each in statements):
            own = statements[line]
            function = own.compiled_in
            if own.at_import is not False:
                state = "not_run" if not is_loaded else "run" if own.at_import else "unknown"
            elif function and not ran & set(range(function.lineno, (function.end_lineno or 0) + 1)):
                state = "not_run" if not is_loaded else "unknown"
                remarks.append(f"{function.name} is compiled{', and was launched' * (function.name in self._launched)}")
            else:
                state = "run" if ran & set(own.lines) and not (own.has_branches and line in one_way) else "not_run"
            if state == "not_run" and has_untraced:
                state = "unknown"
                remarks.append("compiled code is not traced, nor a process that was lost")
            found[state].append(line)
        return ChangedFile(file=name, remark="; ".join(dict.fromkeys(remarks)) * bool(found["unknown"]), **found)


def _is_no_kernel(name: str) -> bool:
    path = PurePosixPath(name)
    is_test = path.name.startswith("test_") or path.stem.endswith("_test") or path.name in _BUILD_FILES
    return is_test or bool(
        {"test", "tests", "doc", "docs", "benchmark", "benchmarks", "examples", "scripts"} & set(path.parts[:-1])
    )
