"""Runs a model of the working tree once, and notes its calls."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge.revision_names import WORKING_TREE
from opgauge.suite.model import NOT_TORCH
from opgauge.suite.reading import SuiteFile, parse_suite, read_suite
from opgauge_runner.capture.suite_text import suite_text
from opgauge_runner.job_setup import Job, running, working_tree_suite
from opgauge_runner.probe.model_messages import ListOpCalls, ModelVariant
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.revisions.sources import locate, obtain
from opgauge_runner.sources.models.process import ModelFailure, ModelProcess

_SETTING_UP = ("requirements", "build", "python_path", "options", "timeout", "memory_limit_gb")


def capture(job: Job, model: str, device: str | None, dtype: str | None, progress: Progress) -> str:
    """`model` is module:function, or a name under the suite's `models`. Without a dtype it keeps its own."""
    repository = locate(job.repository)
    suite_file = _suite_for(job, model, device, dtype)
    suite = suite_file.suite
    path, named = suite.models["model"].load, suite.models["model"].dtypes
    revision = obtain(repository, WORKING_TREE), suite_file
    with running(job, repository, [revision], Repeating(progress)) as setup, tempfile.TemporaryDirectory() as scratch:
        progress(f"Running {path}", 0, 0)
        process = ModelProcess(setup.head, path, Path(scratch))
        try:
            calls = process.ask(ModelVariant(named[0] if named else None, job.seed), ListOpCalls())
        except ModelFailure as failure:
            raise OpgaugeError(f"{model}: {failure}") from None
        finally:
            process.close()
    return suite_text(path, suite, calls)


def _suite_for(job: Job, model: str, device: str | None, dtype: str | None) -> SuiteFile:
    """The repository's suite, where it has one, says how its code is built."""
    path = job.suite_file or working_tree_suite(job)
    own = read_suite(path) if path else parse_suite("framework: torch")
    entry = own.suite.models.get(model)
    asked = {"load": entry.load if entry else model, "dtypes": dtype}
    is_torch = own.suite.framework not in NOT_TORCH
    framework, own_device = (own.suite.framework, own.suite.device) if is_torch else ("torch", "cpu")
    wanted = {"framework": framework, "device": device or own_device, "models": {"model": asked}}
    suite = parse_suite(json.dumps(wanted), "the arguments").suite
    kept = [key for key in _SETTING_UP if is_torch or key != "options"]
    return replace(own, suite=suite.model_copy(update={key: getattr(own.suite, key) for key in kept}))
