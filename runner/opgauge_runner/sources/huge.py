"""The cases of `huge: true`, which run one at a time with the time and the memory that they need."""

import re
from collections.abc import Iterator, Sequence

import psutil

from opgauge.cases.case import Case
from opgauge.suite.huge import bytes_needed, is_huge
from opgauge.units import format_quantity
from opgauge.verdicts.scores import CaseInfo, Scores
from opgauge_runner.probe_client.both_sides import BothSides
from opgauge_runner.sources.catalogue import CatalogueSource

_SECONDS = 3600
_SPARE_BYTES = 1 << 30  # for the framework, and for the rest of the machine
_OUT_OF_MEMORY = re.compile(r"GB of memory|SIGKILL|MemoryError|out of memory|can't allocate memory", re.IGNORECASE)


class HugeSource(CatalogueSource):
    stage = "Huge inputs"
    batch_size = 1

    def owns(self, case: Case) -> bool:
        return is_huge(case)

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> Iterator[Scores]:
        suite = self._setup.head.suite
        for case in (self._cases[each.id] for each in cases):
            free = psutil.virtual_memory().available - _SPARE_BYTES
            limit = suite.memory_limit_gb * 1e9 if suite.memory_limit_gb else free
            needs = f"its operands and results need {format_quantity(bytes_needed(case), 'B')}"
            if suite.device == "cpu" and bytes_needed(case) > min(limit, free):
                source = "the suite allows" if limit < free else "this machine has free"
                yield Scores(None, None, unjudged=f"{needs}, and {source} {format_quantity(min(limit, free), 'B')}")
                continue
            seconds = suite.timeout if "timeout" in suite.model_fields_set else _SECONDS
            base, head = (
                side and side.with_limits(seconds, int(min(limit, free)))
                for side in (self._setup.base, self._setup.head)
            )
            assert head is not None
            sides, trial = BothSides(base, head, lambda: False), self._trial(seed, case)
            (outcome,) = sides.run_alone(sides.head, [trial])
            lacking = outcome.detail if outcome.fault and _OUT_OF_MEMORY.search(outcome.detail) else ""
            if lacking and (limit >= free or suite.device != "cpu"):
                yield Scores(None, None, unjudged=f"{needs}, and the kernel more than this machine has: {lacking}")
                continue
            before = sides.run_alone(sides.base, [trial]) if sides.base else []
            # With no digests, only a suspect is run again.
            yield self._with_bar(trial, outcome, self._scores(trial, *before, outcome))._replace(digests=())
