"""A second try, by the head's own references and baselines, at the cases that the base's could not judge.

Otherwise the commit that mends a broken reference could never pass.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from opgauge.cases.case import GIVEN, Case
from opgauge.records import Accuracy
from opgauge.suite.huge import is_huge
from opgauge.verdicts.judging import OUT_OF_TIME
from opgauge.verdicts.rules import is_garbage
from opgauge.verdicts.scores import CaseInfo, Run, Scores, whole
from opgauge_runner.job_setup import Job, Setup, planned
from opgauge_runner.progress import Repeating
from opgauge_runner.sources.generated import GeneratedSource
from opgauge_runner.sources.source import Source


@contextmanager
def mended_sources(
    job: Job, setup: Setup, progress: Repeating, verdicts: Mapping[str, Accuracy]
) -> Iterator[list[Source]]:
    ops = {name for name in setup.plan.suite.kernels if _deserves_another_try(name, setup, verdicts)}
    if not ops or progress.is_stopped():
        yield []
        return
    with (
        planned(job, setup.repository, setup.head, setup.base, own_oracles=True) as own,
        closing(MendedSource(job, own, progress, ops, dict(verdicts))) as source,
    ):
        yield [source]
        setup.mended.update(source.judged)


def _deserves_another_try(name: str, setup: Setup, verdicts: Mapping[str, Accuracy]) -> bool:
    if setup.base is None or setup.base_plan is None or name not in setup.base_plan.suite.kernels:
        return False
    if not (setup.changes(name) or setup.plan.suite.kernels[name].is_own_op):
        return False
    own = [
        case for case in setup.plan.cases.values() if case.op.name == name and case.id in verdicts and not is_huge(case)
    ]
    unjudged = [case for case in own if verdicts[case.id].verdict == "unjudged" and verdicts[case.id] != OUT_OF_TIME]
    # Where nothing seems to have changed, the mending may still lie in a module that the reference imports.
    is_lost = any(case.values in ("normal", GIVEN) for case in unjudged)
    return name in setup.plan.caseless or is_lost or bool(unjudged and setup.changes(name))


class MendedSource(GeneratedSource):
    replaces = True

    def __init__(
        self, job: Job, setup: Setup, progress: Repeating, ops: set[str], earlier: Mapping[str, Accuracy]
    ) -> None:
        self._ops, self._earlier = ops, earlier
        self.judged: set[str] = set()  # the ops for which the second try gave something
        super().__init__(job, setup, progress)
        self.required = [name for name in self.required if name in ops]

    def owns(self, case: Case) -> bool:
        is_open = case.id not in self._earlier or self._earlier[case.id].verdict == "unjudged"
        return case.op.name in self._ops and is_open and super().owns(case)

    def further(self, verdicts: Mapping[str, Accuracy]) -> Generator[Sequence[CaseInfo], None, None]:
        yield from ()

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> Iterator[Run]:
        for case, run in zip(cases, super().measure(cases, seed), strict=True):
            earlier = self._earlier.get(case.id)
            # A reference that gave values was at fault only if the base's kernel agrees with the new one.
            if earlier and earlier.base and any(each.base and is_garbage(each.base) for each in run.values()):
                yield whole(Scores(None, None, unjudged=earlier.reason))
                continue
            heads = [each.head for each in run.values() if each.head and (each.head.outputs or each.head.unscored)]
            if heads and all(each.outputs for each in heads):
                self.judged.add(case.op)
            yield run
