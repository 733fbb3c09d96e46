"""Runs a proposal on a few ordinary inputs, and leaves out of it what does not work."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace

from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, Report
from opgauge.revision_names import WORKING_TREE
from opgauge.search.rows import by_promise
from opgauge.suite.model import PytestSettings
from opgauge.suite.planning import Plan
from opgauge.suite.reading import parse_suite
from opgauge_runner.init import project
from opgauge_runner.init.proposal import KernelProposal, Proposal
from opgauge_runner.init.suite_text import entry_of, inline, settings_of
from opgauge_runner.init.watching import Watched, watch_tests
from opgauge_runner.job import Job, measure
from opgauge_runner.probe.testing.records import is_test_file
from opgauge_runner.probe_client.side import Parents, Side
from opgauge_runner.probe_client.tests import CannotRun, ProjectTests
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.revisions.preparation import Prepared, prepare
from opgauge_runner.revisions.sources import obtain

_WATCHING_SECONDS = 60
_TEST_SECONDS = 60  # tests that take longer would hold up every run
_CALL_SECONDS = 10
_GUESSING_SECONDS = 20  # for other arguments; a kernel that is not reached stays out, with what the first ones gave
_MOST_ROUNDS = 6  # of finding that a package is missing
_ANOTHER_FUNCTION = 1e6  # ULP of float32, which is a tenth of the value
_MISSING = re.compile(r"No module named '(\w+)([\w.]*)'")


def try_out(proposal: Proposal, progress: Progress, budget: float | None = None) -> None:
    """Raises OpgaugeError where nothing can be run, as when the build fails."""
    if proposal.test_files:
        _watch(proposal, Repeating(progress), budget or _WATCHING_SECONDS)
    _import_kernels(proposal, Repeating(progress))
    if _guessed(proposal):
        _call_kernels(proposal, progress)


def _guessed(proposal: Proposal) -> list[KernelProposal]:
    return [each for each in proposal.kept if not each.test]


def _prepared(proposal: Proposal, checks: dict[str, object], progress: Progress) -> Prepared:
    suite_file = parse_suite(inline(settings_of(proposal) | checks))
    return prepare(obtain(proposal.root, WORKING_TREE), suite_file, proposal.root, progress)


def _watch(proposal: Proposal, progress: Repeating, seconds: float) -> None:
    settings = PytestSettings(tests=proposal.test_files, assertions=proposal.assertions)
    for _ in range(_MOST_ROUNDS):
        before = (proposal.build, *proposal.requirements)

        def can_go_on(errors: Iterable[str]) -> bool:
            # What only the tests need is left to the user: it is often far larger than the library.
            for error in (each for each in errors if not is_test_file(each.rpartition(", at ")[2].partition(":")[0])):
                _mend(proposal, error)
            return before == (proposal.build, *proposal.requirements)  # noqa: B023

        with closing(ProjectTests(_prepared(proposal, {}, progress), settings, progress.again, sample=())) as tests:
            try:
                progress("Importing the tests", 0, 0)
                ends = time.monotonic() + seconds
                if can_go_on(each.detail for each in tests.files.values() if each.fault):
                    return _adopt(
                        proposal, tests, watch_tests(tests, progress, max(ends - time.monotonic(), seconds / 3))
                    )
            except CannotRun as error:
                if can_go_on([str(error)]):
                    proposal.tests_obstacle = f"they do not run here: {str(error).splitlines()[-1]}"
                    return None
    return None


def _adopt(proposal: Proposal, tests: ProjectTests, watched: Watched) -> None:
    shown = Counter(row.function for _, row in watched.twins.values())
    baselines = {twins.baseline for twins, _ in watched.twins.values()}  # tests also hold these to each other
    for twins, row in (each for each in watched.twins.values() if each[0].kernel not in baselines):
        # A test whose rows name several kernels gives each the row that calls it.
        is_first = shown[row.function] == 1 and row.test == by_promise(tests.functions[row.function])[0].test
        proposal.add_twins(twins, row.function if is_first else row.test)
    proposal.launched, proposal.unwatched = watched.kernels, len(watched.unreached)
    proposal.tests = [name for name in proposal.test_files if name in proposal.tests or name in watched.comparing]
    files = (tests.files.get(name) for name in proposal.tests)
    proposal.tests_left_out = {each.id: each.detail for each in files if each and each.outcome != "passed"}
    proposal.tests = [name for name in proposal.tests if name not in proposal.tests_left_out]
    if not tests.collected.is_interpreted and (watched.unreached or watched.seconds_for_all_rows > _TEST_SECONDS):
        proposal.tests_obstacle = f"they take more than {_TEST_SECONDS} s; name the files that matter"
    elif proposal.tests and not (watched.comparing or watched.unreached):
        usual = [f"; most ended in {each}" for each, _ in watched.obstacles.most_common(1)]
        proposal.tests_obstacle = "".join(["they compared no numbers here", *usual])


def _import_kernels(proposal: Proposal, progress: Repeating) -> None:
    errors: dict[str, str] = {}
    for _ in range(_MOST_ROUNDS):
        errors = _import_errors(proposal, sorted({each.function.path for each in _guessed(proposal)}), progress)
        before = (proposal.build, *proposal.requirements)
        for error in errors.values():
            _mend(proposal, error)
        if before == (proposal.build, *proposal.requirements):
            break
    for kernel in proposal.kept:
        kernel.obstacle = errors.get(kernel.function.path)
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
    prepared = _prepared(proposal, {"kernels": kernels}, progress)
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
    pending = _guessed(proposal)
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
        report = _measured(
            proposal, {"kernels": entries, "input_classes": ["normal"], "search": 0, **limits}, progress, budget
        )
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
    if not kernel.is_own_baseline and all(
        each.fault and (each.rms_error or _ANOTHER_FUNCTION) >= _ANOTHER_FUNCTION for each in scores
    ):
        return f"it computes something other than {kernel.op or kernel.baseline}, or is badly wrong: {scores[0].detail}"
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


def _measured(proposal: Proposal, checks: dict[str, object], progress: Progress, budget: float | None) -> Report:
    text = inline(settings_of(proposal) | checks)
    job = Job(WORKING_TREE, repository=str(proposal.root), suite_text=text, checks=("accuracy",), budget=budget)
    return measure(job, progress, _keep_first_cases).report


def _keep_first_cases(plan: Plan) -> None:
    """Of each kernel, one forward and one for its gradients."""
    first = {(case.op.name, bool(case.gradient)): case for case in reversed(plan.cases.values())}
    plan.cases = {case.id: case for case in reversed(first.values())}
