"""How noisy this machine is, found by timing identical code against itself."""

import math
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import psutil

from opgauge.errors import OpgaugeError
from opgauge.records import Hardware, Record, Revision
from opgauge.reporting.text import Line
from opgauge.suite.reading import parse_suite
from opgauge.units import format_seconds
from opgauge.verdicts import latency as rules
from opgauge_runner.device_lock import using_device
from opgauge_runner.hardware import describe_hardware
from opgauge_runner.job_setup import Job, running
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.revisions.sources import RevisionSource
from opgauge_runner.timing.sampling import Sampler
from opgauge_runner.timing.series import Series
from opgauge_runner.timing.workload import case_workload

PAIRS = 16
_SUITE = "framework: numpy\nops: [add, exp, matmul]\nlatency: {shapes: [[64, 256], [1024, 256]]}\n"
_TYPICAL_CASES = 20
_CPU = Path("/sys/devices/system/cpu")


class Noise(Record):
    id: str
    seconds: float
    between_blocks: float  # relative deviation within a process
    between_processes: float  # of the paired ratio, from one pair of processes to the next
    resolution: float


class Diagnosis(Record):
    hardware: Hardware
    software: dict[str, str]
    kernels: list[Noise]
    resolution: float  # the smallest change that the noisiest kernel could show beyond a threshold
    advice: list[str]


def diagnose(progress: Progress) -> Diagnosis:
    busy = psutil.cpu_percent(0.3) / 100
    before = psutil.cpu_times()
    side = (RevisionSource(Revision(name="this machine"), None), parse_suite(_SUITE))
    with running(Job("", checks=("latency",)), Path.cwd(), [side, side], Repeating(progress)) as setup:
        assert setup.base is not None
        workloads = [case_workload(case, 0) for case in setup.plan.cases.values()]
        series = [Series(each, [each.subject] * 2, each.tensors()) for each in workloads]
        sampler = Sampler([setup.base, setup.head])
        with using_device(setup.head, progress, alone=True):
            for done in range(PAIRS):
                progress("Timing identical code", done, PAIRS)
                if failed := [each for each in sampler.round(series) if each.failure]:
                    raise OpgaugeError(f"{failed[0].workload.id} could not be timed: {failed[0].failure}")
        software = setup.head.revision.software
    after = psutil.cpu_times()
    stolen = (getattr(after, "steal", 0) - getattr(before, "steal", 0)) / (sum(after) - sum(before))
    kernels = [_noise(each) for each in series]
    resolution = max(each.resolution for each in kernels)
    advice = list(advise(busy=busy, stolen=stolen, resolution=resolution, cpu=_CPU))
    return Diagnosis(
        hardware=describe_hardware(), software=software, kernels=kernels, resolution=resolution, advice=advice
    )


def _noise(series: Series) -> Noise:
    head = series.sides[1]
    bounds = rules.interval(series.observations, rules.decisive_tail(_TYPICAL_CASES))
    return Noise(
        id=series.workload.id,
        seconds=head.seconds,
        between_blocks=statistics.median(statistics.stdev(map(math.log, blocks)) for blocks in head.blocks),
        between_processes=statistics.stdev(series.observations),
        resolution=bounds.high / bounds.ratio - 1,
    )


def advise(*, busy: float, stolen: float, resolution: float, cpu: Path) -> Iterator[str]:
    def setting(name: str) -> str | None:
        return (cpu / name).read_text().strip() if (cpu / name).exists() else None

    if busy > 0.1:
        yield f"Other programs used {busy:.0%} of the processors. Stop them, or give the worker its own cores."
    if stolen > 0.01:
        yield f"The hypervisor took {stolen:.0%} of the time. A dedicated host or bare metal would not."
    if (governor := setting("cpu0/cpufreq/scaling_governor")) not in (None, "performance"):
        yield f"The frequency governor is {governor!r}. Set it with 'cpupower frequency-set -g performance'."
    if setting("intel_pstate/no_turbo") == "0" or setting("cpufreq/boost") == "1":
        yield "Turbo boost is on, so the clock follows the temperature. Turn it off."
    if setting("smt/active") == "1":
        yield "Two threads share each core, so a neighbour slows a timed kernel. Turn SMT off, or keep siblings idle."
    if not hasattr(os, "sched_setaffinity"):
        yield "This system cannot keep both sides on one core. Linux can."
    if resolution > 0.03:
        yield f"Set latency.threshold to {math.ceil(resolution * 100) / 100} or more, or expect 'unsure' verdicts here."


def diagnosis_lines(diagnosis: Diagnosis) -> Iterator[Line]:
    machine, title = diagnosis.hardware, f"Identical code, {PAIRS} pairs of processes"
    yield Line(f"{machine.cpu}, {machine.cores} cores, fingerprint {machine.fingerprint}", "bold")
    yield Line(", ".join(f"{name} {version}" for name, version in diagnosis.software.items()), "dim")
    yield Line()
    yield Line(
        f"{title:<42}{'time':>9}{'block noise':>13}{'paired noise':>14}",
        "dim",
    )
    for each in diagnosis.kernels:
        yield Line(
            f"{each.id:<42}{format_seconds(each.seconds):>9}{each.between_blocks:>13.1%}{each.between_processes:>14.1%}"
        )
    yield Line()
    yield Line(
        f"The smallest change that this machine resolves is about {diagnosis.resolution:.1%} beyond the threshold.",
        "bold",
    )
    for advice in diagnosis.advice or ["Nothing was found that would lower the noise."]:
        yield Line(f"- {advice}")
