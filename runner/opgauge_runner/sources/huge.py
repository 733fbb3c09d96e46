"""The cases of `huge: true`, which run one at a time with the time and the memory that they need."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence

import psutil

from opgauge.cases.case import Case
from opgauge.records import Accuracy
from opgauge.suite.huge import bytes_needed, is_huge
from opgauge.units import format_quantity
from opgauge.verdicts.scores import CaseInfo, Run, Scores, whole
from opgauge_runner.probe_client.both_sides import BothSides
from opgauge_runner.sources.generated import GeneratedSource

_SECONDS = 3600
_SPARE_BYTES = 1 << 30  # for the framework, and for the rest of the machine
_OUT_OF_MEMORY = re.compile(r"GB of memory|SIGKILL|MemoryError|out of memory|can't allocate memory", re.IGNORECASE)


class HugeSource(GeneratedSource):
    stage = "Huge inputs"
    batch_size = 1
    starts_broad = False  # they are depth

    def owns(self, case: Case) -> bool:
        return is_huge(case)

    def cases(self) -> list[CaseInfo]:
        return [case for case in super().cases() if case.op not in self._untouched]

    def further(self, verdicts: Mapping[str, Accuracy]) -> Generator[Sequence[CaseInfo], None, None]:
        yield from ()

    def notes(self) -> Iterator[str]:
        yield from ()

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> Iterator[Run]:
        suite = self._setup.head.suite
        for case in (self._cases[each.id] for each in cases):
            free = psutil.virtual_memory().available - _SPARE_BYTES
            limit = suite.memory_limit_gb * 1e9 if suite.memory_limit_gb else free
            needs = f"its operands and results need {format_quantity(bytes_needed(case), 'B')}"
            if suite.device == "cpu" and bytes_needed(case) > min(limit, free):
                source = "the suite allows" if limit < free else "this machine has free"
                yield whole(
                    Scores(None, None, unjudged=f"{needs}, and {source} {format_quantity(min(limit, free), 'B')}")
                )
                continue
            seconds = suite.timeout if "timeout" in suite.model_fields_set else _SECONDS
            base, head = (
                side and side.with_limits(seconds, int(min(limit, free)))
                for side in (self._setup.base, self._setup.head)
            )
            assert head is not None
            sides, trial = BothSides(base, head), self._measurer.trial(case, seed)
            self._setup.kernels.close()  # its processes may hold the device's memory
            (results,) = sides.run_alone(sides.head, [trial])
            lacking = (
                results.failure.detail if results.failure and _OUT_OF_MEMORY.search(results.failure.detail) else ""
            )
            if lacking and (limit >= free or suite.device != "cpu"):
                yield whole(
                    Scores(None, None, unjudged=f"{needs}, and the kernel more than this machine has: {lacking}")
                )
                continue
            before = sides.run_alone(sides.all[0], [trial]) if base else []
            run = self._measurer.run_of(trial, [*before, results], self._tolerances[case.id])
            yield {name: each._replace(digests=()) for name, each in run.items()}  # so that only a suspect is run again
