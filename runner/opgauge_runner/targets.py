"""Running one suite on each of several targets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.records import Report
from opgauge.reporting.matrix import Matrix, tabulate
from opgauge.suite.fields import frameworks as known_frameworks
from opgauge.suite.model import Suite
from opgauge_runner.job import measure
from opgauge_runner.job_setup import FrameworkDevice, Job, head_suite_of
from opgauge_runner.progress import Progress

_MODES = ("eager", "compiled", "static")
_SECOND_MODE = {"torch": "compiled", "jax": "compiled", "paddle": "static"}


def measure_matrix(
    job: Job, frameworks: Sequence[str], devices: Sequence[str], modes: Sequence[str], progress: Progress
) -> Matrix:
    reports = {}
    for target in choose_targets(head_suite_of(job).suite, frameworks, devices, modes):
        name = "/".join(target)
        try:
            reports[name] = measure(replace(job, target=target), partial(_named, progress, name)).report
        except OpgaugeError as error:  # the other targets' results still stand
            reports[name] = Report(verdict="error", reason=str(error).encode(errors="replace").decode())
    return tabulate(reports)


def choose_targets(
    suite: Suite, frameworks: Sequence[str], devices: Sequence[str], modes: Sequence[str]
) -> list[FrameworkDevice]:
    """With nothing named: the suite's device against the CPU, and its other modes against eager."""
    backends = known_frameworks()
    for kind, names, valid in (("framework", frameworks, backends), ("mode", modes, _MODES)):
        for name in set(names) - set(valid):
            raise OpgaugeError(unknown_name(kind, name, valid))
    if suite.kernels and set(frameworks) - {suite.framework}:
        raise OpgaugeError(f"the suite's kernels take {suite.framework} arrays, so no other framework can run them")
    if frameworks or devices or modes:
        chosen = product(frameworks or [suite.framework], devices or [suite.device], modes or suite.modes)
    else:
        alone = suite.device == "cpu" and suite.modes == ["eager"]
        others = [_SECOND_MODE.get(suite.framework, "eager")] if alone else suite.modes
        chosen = product([suite.framework], [suite.device], ["eager", *others])
    plainest = [] if frameworks or devices or modes else [(suite.framework, "cpu", "eager")]
    return [FrameworkDevice(*each) for each in dict.fromkeys([*plainest, *chosen])]


def _named(progress: Progress, name: str, stage: str, done: int, total: int) -> None:
    progress(f"{name}: {stage}", done, total)
