"""What makes a kernel's `examples`: a function of the user's, or one of the project's tests."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from opgauge.calls.call import Keywords
from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.search.rows import ParameterRow, RowOutcome, by_promise, try_small
from opgauge.suite.model import Kernel
from opgauge_runner.oracles.asking import OracleProbe
from opgauge_runner.probe import messages

ROW = "row"  # the setting that names another of a test's rows, by its place
_MOST_ROWS, _MOST_TRIED_ROWS, _MOST_CALLS = 16, 64, 8
_INTERPRETED_SIZE, _MOST_INTERPRETED_CALLS = 2**10, 2  # each example is called a hundred times


class Builder(ABC):
    what: str
    parameters: Sequence[str]  # its axes and flags
    choices: Mapping[str, tuple[Any, ...]]  # of its flags

    def listed(self) -> Sequence[Keywords]:
        """The settings of the calls that are checked without being searched for."""
        return [{}]

    @abstractmethod
    def defaults(self, settings: Keywords) -> Keywords: ...

    @abstractmethod
    def read(self, settings: Keywords, names: Sequence[str]) -> list[messages.Example]:
        """`names` are those of the kernel's parameters. Raises OpgaugeError where the settings give no call."""


def builder_of(kernel: Kernel, probe: OracleProbe) -> Builder | None:
    if kernel.examples is None:
        return None
    return CallsOfATest(kernel, probe) if kernel.test else ExamplesFunction(kernel.examples, probe)


class ExamplesFunction(Builder):
    def __init__(self, path: str, probe: OracleProbe) -> None:
        self.what, self._path, self._probe = f"the examples function {path}", path, probe
        self._facts = probe.inspect(self.what, messages.Inspect(path))
        self.parameters, self.choices = self._facts.parameters, self._facts.choices

    def defaults(self, settings: Keywords) -> Keywords:
        return self._facts.defaults

    def read(self, settings: Keywords, names: Sequence[str]) -> list[messages.Example]:
        request = messages.ReadExamples(self._path, settings, names)
        if not (found := self._probe.ask(self.what, request, is_listed=not settings)):
            raise OpgaugeError(f"{self.what} yields nothing")
        return found


class CallsOfATest(Builder):
    def __init__(self, kernel: Kernel, probe: OracleProbe) -> None:
        name = str(kernel.test)
        self.what, self._kernel, self._tests = f"the test {name}", kernel, probe.tests
        self._seconds = probe.side.suite.timeout
        file, function = name.partition("::")[0], name.partition("[")[0]
        if (found := self._tests.files.get(file)) is None or found.outcome != "passed":
            raise OpgaugeError(f"{self.what} cannot be imported: {found.detail if found else 'there is no such file'}")
        self._rows = self._tests.functions.get(function, [])
        self._named = [row for row in self._rows if name in (function, row.test)]
        if not self._named:
            valid = [row.test for row in self._rows] or [
                each for each in self._tests.functions if each.startswith(file)
            ]
            raise OpgaugeError(f"'examples': {unknown_name('test', name, valid)}")
        self._calls: dict[str, list[messages.Example]] = {}  # by row
        self._counts: dict[str, int] = {}  # of the calls that each listed row makes
        self._refused: set[str] = set()  # rows
        self._obstacle = ""
        self._first = first = next(iter(self._listed.values()))
        # The values of one `parametrize` may depend on each other, so only one that stands alone is a flag.
        alone = [names[0] for names in first.groups if len(names) == 1 and names[0] in first.plain_settings]
        self.choices = dict.fromkeys(first.flags, (False, True)) | {
            name: tuple(dict.fromkeys(row.plain_settings[name] for row in self._rows if name in row.plain_settings))
            for name in alone
            if name not in first.flags
        }
        self.parameters = [*{name: None for row in self._listed.values() for name in row.sizes}, *self.choices, ROW]

    @cached_property
    def _listed(self) -> dict[int, ParameterRow]:
        """The cheapest rows that call the kernel, by their places. An interpreter gets one, and that one small."""
        found: dict[int, ParameterRow] = {}
        refused: dict[int, ParameterRow] = {}  # shrunk to a size that the kernel does not take, unless it takes none
        is_interpreted = self._tests.collected.is_interpreted

        def run(row: ParameterRow) -> RowOutcome:
            outcome = self._run(row)
            if outcome == "valid":
                place = [each.test for each in self._rows].index(row.test)
                if row.moved and row.id in self._refused:
                    refused.setdefault(place, row)
                    return "invalid"
                found[place], self._counts[row.test] = row, len(self._calls[row.id])
            return outcome

        for row in by_promise(self._named)[:_MOST_TRIED_ROWS]:
            if is_interpreted:
                try_small(row, run, _INTERPRETED_SIZE)
            else:
                run(row)
            if len(found) == (1 if is_interpreted else _MOST_ROWS):
                break
        if not (found or refused):
            raise OpgaugeError(f"{self.what} gives no call of {self._kernel.call}: {self._obstacle}")
        return found or dict([next(iter(refused.items()))])

    def _run(self, row: ParameterRow) -> RowOutcome:
        kernel = self._kernel
        most = _MOST_INTERPRETED_CALLS if self._tests.collected.is_interpreted else _MOST_CALLS
        wanted = messages.WantedCalls(
            kernel.call, kernel.baseline or kernel.reference, self._counts.get(row.test, most)
        )
        test, seen = self._tests.run(row, self._seconds, wanted=wanted)
        self._calls[row.id] = list(seen.examples)
        self._refused |= {row.id} if test.is_refusal and len(seen.examples) < wanted.most else set()
        if not seen.examples and (test.detail or not self._obstacle):
            self._obstacle = test.detail or "it ends without one"
        return "valid" if seen.examples else "slow" if test.outcome == "slow" else "invalid"

    def listed(self) -> Sequence[Keywords]:
        return [{}, *({ROW: place} for place in list(self._listed)[1:])]

    def _row(self, settings: Keywords) -> ParameterRow:
        return self._listed.get(settings.get(ROW, -1), self._first)

    def defaults(self, settings: Keywords) -> Keywords:
        row = self._row(settings)
        return {**{name: row.values[name] for name in self.choices}, **row.sizes}

    def read(self, settings: Keywords, names: Sequence[str]) -> list[messages.Example]:
        row = self._row(settings).at(settings)
        if row.id not in self._calls:
            self._obstacle = ""
            self._run(row)
        if not (found := self._calls.pop(row.id)):
            raise OpgaugeError(f"{self.what} gives no call of {self._kernel.call} there: {self._obstacle}")
        return found
