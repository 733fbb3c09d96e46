"""Tells a broken machine from a broken commit."""

import random
import shutil
import tempfile
import time
from typing import Any

import yaml

from opgauge.api.protocol import Trouble
from opgauge.errors import OpgaugeError
from opgauge.records import Report
from opgauge.suite.model import Suite
from opgauge.units import format_quantity
from opgauge_runner.cache import cache_folder
from opgauge_runner.job import Job, measure
from opgauge_runner.progress import Progress

FULL_BYTES = 32 << 20
ROOMY_BYTES = 512 << 20  # so that a worker does not come back only to fill the disk again
STARTING_SECONDS = 120.0

Exercise = dict[str, Any]  # the keys of a suite that say how to reach its device


class _Overdue(Exception):
    pass


def full_disk(least: int = FULL_BYTES) -> Trouble | None:
    for folder in (cache_folder(shared=True), tempfile.gettempdir()):
        if (free := shutil.disk_usage(folder).free) < least:
            return Trouble(reason=f"the disk of {folder} is full ({format_quantity(free, 'B')} free)")
    return None


def may_have_hung(report: Report) -> bool:
    scores = (score for case in report.cases if case.accuracy for score in (case.accuracy.base, case.accuracy.head))
    return "no answer within" in report.reason or any(score and score.fault == "timeout" for score in scores)


def exercise_for(suite: Suite, *, trusted: bool) -> Exercise:
    exercise: Exercise = {"framework": suite.framework, "device": suite.device}
    if trusted:  # or a fork could have every worker set aside
        requirements = [each for each in suite.requirements if not each.endswith(".whl")]
        exercise |= {"requirements": requirements, "options": suite.options, "timeout": max(suite.timeout, 5)}
    return exercise


def hung_device(exercise: Exercise, progress: Progress) -> Trouble | None:
    """Has the framework itself add two numbers on the device, with none of the repository's code."""
    fresh = [[random.random()], [1.0]]  # so that no cached outcome can answer
    suite = {"ops": ["add"], "dtypes": ["float32"], "checks": ["accuracy"], "cases": [{"op": "add", "inputs": fresh}]}
    deadline = time.monotonic() + STARTING_SECONDS + exercise.get("timeout", 30)

    def watch(stage: str, done: int, total: int) -> None:
        progress("Checking the device", 0, 0)
        if time.monotonic() > deadline:
            raise _Overdue

    try:
        with tempfile.TemporaryDirectory() as empty:
            job = Job(".", repository=empty, suite_text=yaml.safe_dump(exercise | suite), pattern="literal")
            if not may_have_hung(measure(job, watch).report):
                return None
    except OpgaugeError:
        return None  # a device that is absent or refuses says so in each run; that is no hang
    except _Overdue:
        pass
    return Trouble(device=exercise["device"], reason=f"the device {exercise['device']} hangs on adding two numbers")
