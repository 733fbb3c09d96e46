"""Runs a proposal on a few ordinary inputs, and leaves out of it what does not work."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, Report
from opgauge.revision_names import WORKING_TREE
from opgauge.suite.planning import Plan
from opgauge.suite.reading import parse_suite
from opgauge_runner.init import project
from opgauge_runner.init.proposal import KernelProposal, Proposal
from opgauge_runner.init.suite_text import entry_of, inline, settings_of
from opgauge_runner.job import Job, measure
from opgauge_runner.probe_client.side import Parents, Side
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.revisions.preparation import prepare
from opgauge_runner.revisions.sources import obtain

TEST_SECONDS = 20  # tests that take longer would hold up every run
_CALL_SECONDS = 10
_GUESSING_SECONDS = 20  # for other arguments; a kernel that is not reached stays out, with what the first ones gave
_MOST_ROUNDS = 6  # of finding that a package is missing
_ANOTHER_FUNCTION = 1e6  # ULP of float32, which is a tenth of the value
_MISSING = re.compile(r"No module named '(\w+)([\w.]*)'")


def try_out(proposal: Proposal, progress: Progress) -> None:
    """Raises OpgaugeError where nothing can be run, as when the build fails."""
    _import_kernels(proposal, Repeating(progress))
    if proposal.kept:
        _call_kernels(proposal, progress)
    if proposal.tests and not proposal.tests_obstacle:
        _run_tests(proposal, progress)


def _import_kernels(proposal: Proposal, progress: Repeating) -> None:
    errors: dict[str, str] = {}
    for _ in range(_MOST_ROUNDS):
        errors = _import_errors(proposal, sorted({f.path for each in proposal.kept for f in each.functions}), progress)
        before = (proposal.build, *proposal.requirements)
        for path in errors.keys() & {each.function.path for each in proposal.kept}:
            _mend(proposal, errors[path])
        if before == (proposal.build, *proposal.requirements):
            break
    for kernel in proposal.kept:
        kernel.obstacle = next((errors[each.path] for each in kernel.functions if each.path in errors), None)
        if kernel.obstacle and (missing := _MISSING.search(kernel.obstacle)) and not missing[2]:
            kernel.obstacle = f"it needs {missing[1]} under 'requirements'"


def _mend(proposal: Proposal, error: str) -> None:
    missing = _MISSING.search(error)
    if missing and not missing[2] and proposal.require(missing[1]):
        return
    # A part of the package that its build writes, or its version, which it reads from its installation.
    is_unbuilt = "PackageNotFoundError" in error or (missing and missing[2] and missing[1] in proposal.packages)
    if is_unbuilt and not proposal.build and project.is_installable(proposal.root):
        proposal.build_with_pip()


def _import_errors(proposal: Proposal, paths: Sequence[str], progress: Repeating) -> dict[str, str]:
    if not paths:
        return {}
    kernels = {f"k{place}": {"call": path, "op": "exp"} for place, path in enumerate(paths)}
    suite_file = parse_suite(inline(settings_of(proposal) | {"kernels": kernels}))
    prepared = prepare(obtain(proposal.root, WORKING_TREE), suite_file, proposal.root, progress)
    progress("Importing the kernels", 0, 0)
    with Parents(prepared.suite, progress.again) as parents:
        side = Side(prepared, prepared.suite, parents)
        try:
            side.description  # noqa: B018  (it imports the kernels)
            return {paths[int(name[1:])]: error for name, error in side.import_errors.items()}
        except OpgaugeError as error:
            if not str(error).startswith("importing the kernels"):
                raise
            if len(paths) == 1:
                return {paths[0]: str(error)}
    # One of them ends its process.
    halves = paths[: len(paths) // 2], paths[len(paths) // 2 :]
    return {path: error for half in halves for path, error in _import_errors(proposal, half, progress).items()}


def _call_kernels(proposal: Proposal, progress: Progress) -> None:
    """The first guess at each kernel's arguments, and then all the others of those that it did not suit."""
    pending = proposal.kept
    for guesses, budget in ((slice(1), None), (slice(1, None), _GUESSING_SECONDS)):
        tries = [(each, replace(each, arguments=[guess])) for each in pending for guess in each.trials[guesses]]
        if not tries:
            break
        entries = {
            f"k{place}": entry_of(replace(tried, name="")) | {"layouts": False, "input_classes": ["normal"]}
            for place, (_, tried) in enumerate(tries)
        }
        # An interpreter compiles nothing, and a kernel that keeps it busy for long would hold up every run.
        limits = {"timeout": _CALL_SECONDS} | ({"compile_timeout": 0} if proposal.interprets else {})
        report = _measured(proposal, {"kernels": entries, "input_classes": ["normal"], **limits}, progress, budget)
        results: dict[str, list[tuple[bool, Accuracy]]] = defaultdict(list)
        for case in report.cases:
            results[case.op] += [("/grad" in case.id, case.accuracy)] if case.accuracy else []
        reasons = {each.op: each.gaps[0].reason for each in report.coverage if each.gaps}
        pending = list(pending)
        for name, (kernel, tried) in zip(entries, tries, strict=True):
            if kernel not in pending:
                continue
            if obstacle := _obstacle(
                tried, [each for is_gradient, each in results[name] if not is_gradient], reasons.get(name)
            ):
                kernel.obstacle = kernel.obstacle or obstacle
            else:
                pending.remove(kernel)
                _keep(kernel, tried, results[name], proposal)


def _obstacle(kernel: KernelProposal, forward: list[Accuracy], gap: str | None) -> str | None:
    scores = [each.head for each in forward if each.head and each.verdict in ("passed", "failed")]
    if not scores:
        return next((each.reason for each in forward if each.reason), gap or "none of its cases could be judged")
    if all(each.fault in ("exception", "crash", "timeout", "shape") for each in scores):
        return scores[0].detail or scores[0].fault
    if kernel.op and all(each.fault and (each.rms_error or _ANOTHER_FUNCTION) >= _ANOTHER_FUNCTION for each in scores):
        return f"it computes something other than {kernel.op}, or is badly wrong: {scores[0].detail}"
    return None


def _keep(
    kernel: KernelProposal, tried: KernelProposal, results: list[tuple[bool, Accuracy]], proposal: Proposal
) -> None:
    kernel.obstacle = None
    if kernel.baseline or proposal.interprets:  # the catalogue's sizes would take an interpreter hours
        kernel.arguments = tried.arguments
    gradients = [each.head for is_gradient, each in results if is_gradient and each.head]
    if gradients and all(each.fault == "exception" for each in gradients):
        kernel.gradients, results = False, [each for each in results if not each[0]]
    has_failed = any(each.verdict == "failed" and not each.known for _, each in results)
    kernel.remark = "ran, out of tolerance" if has_failed else "ran"


def _run_tests(proposal: Proposal, progress: Progress) -> None:
    try:
        section = {"tests": proposal.tests, "assertions": proposal.assertions}
        report = _measured(proposal, {"pytest": section}, progress, TEST_SECONDS)
    except OpgaugeError as error:
        proposal.tests_obstacle = f"they do not run here: {str(error).splitlines()[-1]}"
        return
    scores = [case.accuracy.head for case in report.cases if case.accuracy and case.accuracy.head]
    if any("time budget" in note for note in report.notes):
        proposal.tests_obstacle = f"they take more than {TEST_SECONDS} s; name the files that matter"
    elif not any(each.outputs for each in scores):
        proposal.tests_obstacle = next((each.detail for each in scores if each.detail), "they compared no numbers here")


def _measured(proposal: Proposal, checks: dict[str, object], progress: Progress, budget: float | None) -> Report:
    text = inline(settings_of(proposal) | checks)
    job = Job(WORKING_TREE, repository=str(proposal.root), suite_text=text, checks=("accuracy",), budget=budget)
    return measure(job, progress, _keep_first_cases).report


def _keep_first_cases(plan: Plan) -> None:
    """Of each kernel, one forward and one for its gradients."""
    first = {(case.op.name, bool(case.gradient)): case for case in reversed(plan.cases.values())}
    plan.cases = {case.id: case for case in reversed(first.values())}
