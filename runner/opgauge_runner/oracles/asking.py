"""One revision's baselines, references, examples and validators. They run in a probe that imports no kernel."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import xxhash

from opgauge.calls.call import Call
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.calls.results import Results
from opgauge.cases.case import Case
from opgauge.errors import OpgaugeError
from opgauge.suite.model import PytestSettings
from opgauge_runner.probe import messages
from opgauge_runner.probe.messages import Request
from opgauge_runner.probe_client.launcher import START_SECONDS, Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Side
from opgauge_runner.probe_client.tests import ProjectTests, folder_of_tests

Answer = TypeVar("Answer")
_ELEMENTS_FOR_EACH_TIMEOUT = 2**22


class OracleProbe:
    def __init__(self, side: Side) -> None:
        self.side = side
        self.launcher = Launcher(side, for_oracles=True)
        self.longest = math.inf  # seconds that any one request may take
        self._hung: dict[str, OpgaugeError] = {}

    @cached_property
    def tests(self) -> ProjectTests:
        """Those that give examples, in a probe of their own, since they import the kernels."""
        prepared = self.side.prepared
        named = [each.test for each in prepared.suite.kernels.values() if each.test]
        files = sorted({each.partition("::")[0] for each in named})
        folder = folder_of_tests(prepared, PytestSettings(tests=files))
        if not (found := [each for each in files if folder and (folder / each).is_file()]):
            raise OpgaugeError(f"'examples' names a test in {files[0]}, and there is no such file")
        return ProjectTests(prepared, PytestSettings(tests=found), self.side.parents.tick, sample=named)

    def close(self) -> None:
        self.launcher.close()
        if "tests" in vars(self):
            self.tests.close()

    def ask(self, what: str, request: Request[Answer], *, size: int = 0, is_listed: bool = True) -> Answer:
        """`what` names the function, as in "the baseline plain:norm". Raises OpgaugeError."""
        if what in self._hung:
            raise self._hung[what]
        limit = self.side.suite.timeout * max(1, size / _ELEMENTS_FOR_EACH_TIMEOUT)
        is_import = isinstance(request, messages.Inspect)  # which may compile
        try:
            return self.launcher.ask(request, timeout=min(limit, self.longest), compiling=START_SECONDS * is_import)
        except ProbeFailed as failed:
            verb = {"broken": "", "exception": "raised ", "crash": "did not return: ", "timeout": "did not return: "}
            error = OpgaugeError(f"{what} {verb.get(failed.kind, 'cannot be used: ')}{failed.detail}")
            if failed.kind == "timeout" and is_listed:  # each of its cases would wait as long again
                self._hung[what] = error
            raise error from None

    def plain(self, what: str, request: messages.Evaluate) -> Results:
        """Of plain code, whose failure says something too."""
        if what in self._hung:
            raise self._hung[what]
        try:
            return self.launcher.ask(
                request, timeout=self.side.suite.timeout, compiling=self.side.suite.compile_timeout
            )
        except ProbeFailed as failed:
            return Results(failure=failed.failure)

    def inspect(self, what: str, request: messages.Inspect) -> messages.Inspection:
        found = self.ask(what, request)
        self.side.origins.check_named(request.path, found.origin)
        return found

    def loaded_code(self) -> list[str]:
        """A digest of each file of the user's that is loaded, so that a change elsewhere keeps what is cached."""
        files = self.ask("the oracle", messages.ListOwnFiles())
        return sorted(xxhash.xxh3_64_hexdigest(Path(file).read_bytes()) for file in files)


def plain_call(case: Case, draws: int, *, gradient: bool, random: bool = False) -> Call:
    """The case's call as plain code gets it: packed, eager, and returning its result."""
    call = case.call
    signature = call.signature and call.signature._replace(untrusted=False, own_backward=False, random=random)
    return replace(
        call,
        operands=tuple(each._replace(layout=CONTIGUOUS) for each in call.operands),
        signature=signature,
        draws=draws,
        form="plain",
        out_layout=CONTIGUOUS,
        gradient=call.gradient if gradient else (),
        upstream_layout=CONTIGUOUS,
        mode="eager",
        options={},
    )
