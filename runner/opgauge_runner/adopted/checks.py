"""What a job calls to have the adopted cases of its suite checked."""

import math

from opgauge_runner.adopted.judging import Adopted
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.progress import Progress
from opgauge_runner.sources.opinfo.source import OpinfoCheck
from opgauge_runner.sources.pytest_assertions.source import PytestCheck

OPINFO = "torch-opinfo"


def check_adopted(job: Job, setup: Setup, progress: Progress, deadline: float = math.inf) -> Adopted:
    suite, parts = setup.plan.suite, []
    if "accuracy" not in (job.checks or suite.checks):
        return Adopted()
    # Starting either takes seconds, which a bisection of other cases would pay at every step.
    wanted = [each for each in job.case_ids or () if each not in setup.plan.cases]
    in_opinfo = [each.startswith(f"{OPINFO}/") for each in wanted]
    if suite.pytest and (job.case_ids is None or not all(in_opinfo)):
        parts.append(PytestCheck(job, setup, suite.pytest, progress, deadline).run())
    if OPINFO in suite.include and (job.case_ids is None or any(in_opinfo)):
        with OpinfoCheck(setup, progress) as check:
            parts.append(check.run(job, deadline))
    notes = [*_dropped(setup), *(note for part in parts for note in part.notes)]
    return Adopted([result for part in parts for result in part.results], notes)


def _dropped(setup: Setup) -> list[str]:
    """What the head's suite no longer runs."""
    base, head = setup.yardstick, setup.plan.suite
    notes = [f"The head's suite removes {OPINFO}."] if OPINFO in {*base.include} - {*head.include} else []
    if base.pytest and head.pytest is None:
        notes.append("The head's suite removes the tests under 'pytest'.")
    elif base.pytest and base.pytest != head.pytest:
        notes.append("The head changes the suite's 'pytest' section, and both sides run the head's.")
    return notes
