"""Which sources a job has."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.progress import Repeating
from opgauge_runner.sources.generated import GeneratedSource
from opgauge_runner.sources.huge import HugeSource
from opgauge_runner.sources.models.source import ModelSource
from opgauge_runner.sources.opinfo.scoring import OPINFO
from opgauge_runner.sources.opinfo.source import OpinfoSource
from opgauge_runner.sources.pytest_assertions.source import PytestSource
from opgauge_runner.sources.source import Source


@contextmanager
def sources_of(job: Job, setup: Setup, progress: Repeating) -> Iterator[list[Source]]:
    """None of them starts a process until it is asked for something."""
    with ExitStack() as stack:
        yield [stack.enter_context(closing(source)) for source in _wanted(job, setup, progress)]


def _wanted(job: Job, setup: Setup, progress: Repeating) -> Iterator[Source]:
    suite = setup.plan.suite
    yield GeneratedSource(job, setup, progress)
    if suite.models or setup.held.models:
        yield ModelSource(job, setup, progress)
    if "accuracy" not in (job.checks or suite.checks):
        return
    yield HugeSource(job, setup, progress)
    # Starting either takes seconds, which a bisection of other cases would pay at every step.
    asked = [each for each in job.case_ids or () if each.partition("/")[0] not in suite.models]
    in_opinfo = [each.startswith(f"{OPINFO}/") for each in asked if each not in setup.plan.cases]
    if (suite.pytest or setup.held.pytest) and (job.case_ids is None or not all(in_opinfo)):
        yield PytestSource(job, setup, progress)
    if OPINFO in suite.include and (job.case_ids is None or any(in_opinfo)):
        yield OpinfoSource(job, setup, progress)
