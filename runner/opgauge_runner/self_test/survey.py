"""What the self-test learns of a device before it plants anything: an op to build on, a size, and the two clocks."""

from pathlib import Path
from typing import NamedTuple

from opgauge.cases.case import Case, Operand
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.records import Hardware, Revision
from opgauge.suite.reading import SuiteFile
from opgauge_runner.device_lock import using_device
from opgauge_runner.hardware import describe_hardware
from opgauge_runner.job_setup import Job, running
from opgauge_runner.probe.wire import Message
from opgauge_runner.probe_client.outcomes import Trial
from opgauge_runner.probe_client.processes import Probe, ProbeLost
from opgauge_runner.probe_client.side import START_SECONDS, Side
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.revisions.sources import Source

OPS = ("exp", "add", "multiply", "tanh", "relu", "abs")
_DTYPES = ("float32", "float16", "bfloat16", "float64")
_SHAPES = ((64, 1024), (512, 1024), (4096, 1024), (16384, 1024))
_LONG_ENOUGH_SECONDS = 30e-6  # several times what a launch takes


class Survey(NamedTuple):
    device: str
    hardware: Hardware
    software: dict[str, str]
    case: Case  # large enough for the device, and not its launch, to be what takes the time
    source: Message  # of the framework's call for that case
    script: str  # defines to_native and to_numpy
    faults: dict[str, str]  # those that only the backend knows how to plant
    interpreter: str | None
    clocks: Message


def survey(suite_file: SuiteFile, progress: Progress) -> Survey:
    side = (Source(Revision(name="this machine"), None), suite_file)
    job = Job("", checks=("accuracy",), case_ids=frozenset())
    with running(job, Path.cwd(), [side], Repeating(progress)) as setup:
        head, found = setup.head, setup.head.description
        progress("Checking the clock", 0, 0)
        with using_device(head, progress, alone=True):
            probe = head.open()
            try:
                case, source, clocks = _first_that_runs(head, probe)
            except ProbeLost as lost:
                raise OpgaugeError(f"a plain op failed on the device {head.suite.device}: {lost}") from None
            finally:
                probe.close()
        hardware, software = describe_hardware(found["accelerator"]), head.revision.software
    return Survey(
        found["device"],
        hardware,
        software,
        case,
        source,
        found["script"],
        found["faults"],
        found["interpreter"],
        clocks,
    )


def _first_that_runs(side: Side, probe: Probe) -> tuple[Case, Message, Message]:
    offered = side.suite.dtypes or side.description["dtypes"]
    reply: Message = {"unsupported": f"it has none of {', '.join(_DTYPES)}"}
    for dtype in (each for each in _DTYPES if each in offered):
        for op in (CATALOGUE[name] for name in OPS):
            for shape in _SHAPES:
                operands = (Operand(dtype, shape),) * len(op.inputs)
                trial = Trial.of(Case(op, dtype, operands, "normal", mode=side.suite.modes[0], timed=True), 0)
                reply, _ = probe.ask(trial.call | {"do": "check_clock"}, trial.tensors, timeout=START_SECONDS)
                if "wall" not in reply or reply["wall"] > _LONG_ENOUGH_SECONDS:
                    break
            if "exception" in reply:
                raise OpgaugeError(f"{op.name} failed on the device {side.suite.device}: {reply['exception']}")
            if "wall" in reply:
                return trial.case, probe.ask(trial.call | {"do": "source"}, timeout=START_SECONDS)[0], reply
    raise OpgaugeError(f"the self-test needs one of the ops {', '.join(OPS)}: {reply['unsupported']}")
