"""What the self-test learns of a device before it plants anything: an op to build on, a size, and the two clocks."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

from opgauge.calls.call import Operand
from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.oracles.catalogue import framework_op
from opgauge.records import Hardware, Revision
from opgauge.suite.reading import SuiteFile
from opgauge_runner.device_lock import using_device
from opgauge_runner.hardware import describe_hardware
from opgauge_runner.job_setup import Job, running
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.revisions.sources import RevisionSource

OPS = ("exp", "add", "multiply", "tanh", "relu", "abs")
_DTYPES = ("float32", "float16", "bfloat16", "float64")
_SHAPES = ((64, 1024), (512, 1024), (4096, 1024), (16384, 1024))
_LONG_ENOUGH_SECONDS = 30e-6  # several times what a launch takes


class DeviceSurvey(NamedTuple):
    device: str
    hardware: Hardware
    software: dict[str, str]
    case: Case  # large enough for the device, and not its launch, to be what takes the time
    source: messages.CallSource  # of the framework's call for that case
    script: str  # defines to_native and to_numpy
    faults: dict[str, str]  # those that only the backend knows how to plant
    interpreter: str | None
    clocks: messages.Clocks


def survey(suite_file: SuiteFile, progress: Progress) -> DeviceSurvey:
    side = (RevisionSource(Revision(name="this machine"), None), suite_file)
    job = Job("", checks=("accuracy",), case_ids=frozenset())
    with running(job, Path.cwd(), [side], Repeating(progress)) as setup:
        head, found = setup.head, setup.head.description
        progress("Checking the clock", 0, 0)
        with using_device(head, progress, alone=True):
            try:
                with Launcher(head) as launcher:
                    case, source, clocks = _first_that_runs(launcher)
            except ProbeFailed as failed:
                raise OpgaugeError(f"a plain op failed on the device {head.suite.device}: {failed}") from None
        hardware, software = describe_hardware(found.accelerator), head.revision.software
    return DeviceSurvey(
        found.device,
        hardware,
        software,
        case,
        source,
        found.script,
        found.faults,
        found.interpreter,
        clocks,
    )


def _first_that_runs(launcher: Launcher) -> tuple[Case, messages.CallSource, messages.Clocks]:
    side = launcher.side
    offered, why = side.suite.dtypes or side.description.dtypes, f"it has none of {', '.join(_DTYPES)}"
    for dtype, op in product([each for each in _DTYPES if each in offered], map(framework_op, OPS)):
        try:
            for shape in _SHAPES:
                operands = (Operand(dtype, shape),) * len(op.inputs)
                trial = Trial.of(Case(op, dtype, operands, "normal", mode=side.suite.modes[0], timed=True), 0)
                clocks = launcher.ask(messages.CheckClock(messages.MakeCall(trial.case.call, trial.tensors)))
                if clocks.wall > _LONG_ENOUGH_SECONDS:
                    break
        except ProbeFailed as failed:
            if failed.kind not in ("unsupported", "refused"):
                raise
            why = failed.detail
            continue
        return trial.case, launcher.ask(messages.WriteCall(trial.case.call)), clocks
    raise OpgaugeError(f"the self-test needs one of the ops {', '.join(OPS)}: {why}")
