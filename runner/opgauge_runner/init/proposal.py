"""What a first suite file should hold, from reading alone."""

import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from opgauge.catalogue.ops import CATALOGUE
from opgauge_runner.init import project
from opgauge_runner.init.arguments import SeenArguments, guesses, has_example
from opgauge_runner.init.functions import DefinedFunction, words_of
from opgauge_runner.init.matching import op_named, why_not_callable
from opgauge_runner.init.survey import Survey, survey
from opgauge_runner.probe.testing.records import Twins
from opgauge_runner.revisions.interpreter import interpreter

PIP_BUILD = "pip install --no-build-isolation ."
# A module that imports several takes the arrays of the first.
_FRAMEWORKS = ("torch", "jax", "paddle", "tvm", "onnxruntime", "numpy")
# Words in a function's path, and modules that it imports, which tie it to one kind of device.
_DEVICE_SIGNS = {
    "cuda": r"cuda|cute|cutedsl|cutile|cutlass|cupy|nvidia|gpu|sm\d+",
    "npu": r"npu|torch_npu|ascend",
    "xpu": r"xpu|sycl",
    "mps": r"mps|metal",
    "rocm": r"rocm|hip",
    "tpu": r"tpu",
    "mlu": r"mlu|torch_mlu",
}
_BUILT_IN_ASSERTION = re.compile(r"\b(assert_\w*close|allclose)\b")
_OWN_ASSERTION = re.compile(r"\bself\.(assert\w*(?:Rtol|All[Cc]lose|Close)\w*)\(")
_MOST_OF_ONE_OP, _MOST_WITHOUT_TWIN = 2, 12


@dataclass(eq=False)
class KernelProposal:
    name: str  # in the suite file
    function: DefinedFunction
    op: str | None = None  # of the catalogue
    baseline: str | None = None
    test: str | None = None  # that gives its examples
    arguments: list[SeenArguments] = field(default_factory=list)  # guesses, until one has run
    obstacle: str | None = None  # why it is left out
    gradients: bool = True
    is_half: bool = False  # it was seen to run only in float16
    remark: str = ""  # on how it did when it was tried

    @property
    def is_own_baseline(self) -> bool:
        return self.baseline == self.function.path

    @property
    def trials(self) -> list[SeenArguments]:
        if self.op is None:
            return self.arguments
        family = CATALOGUE[self.op].family
        return [SeenArguments(next(iter([*family.gradients, *family.settings])).shapes)]


@dataclass
class Proposal:
    root: Path
    framework: str
    device: str
    kernels: list[KernelProposal]
    packages: set[str]  # the repository's own
    other_devices: int = 0  # how many kernels are left out for that reason
    interprets: bool = False  # Triton's kernels, for want of a GPU
    build: str | None = None
    requirements: list[str] = field(default_factory=list)
    python_path: list[str] = field(default_factory=list)
    all_test_files: list[str] = field(default_factory=list)
    test_files: list[str] = field(default_factory=list)  # those for this device, to be watched
    launched: dict[str, set[str]] = field(default_factory=dict)  # by each test, the kernels that ran on the device
    unwatched: int = 0  # tests that the time did not reach
    tests: list[str] = field(default_factory=list)
    tests_left_out: dict[str, str] = field(default_factory=dict)  # files, and why
    assertions: list[str] = field(default_factory=list)
    tests_obstacle: str | None = None

    @property
    def kept(self) -> list[KernelProposal]:
        return [each for each in self.kernels if not each.obstacle]

    def require(self, module: str) -> bool:
        """Whether the project names a package with the module, which is then among the requirements."""
        if (requirement := project.requirement_for(module, self.root)) and requirement not in self.requirements:
            self.requirements.append(requirement)
        return requirement is not None

    def add_twins(self, twins: Twins, test: str) -> None:
        """What a test shows takes the place of what was guessed."""
        module, _, name = twins.kernel.partition(":")
        self.kernels = [
            each for each in self.kernels if each.function.path != twins.kernel and not each.is_own_baseline
        ]
        taken = {each.name for each in self.kernels}
        names = (name.removesuffix(".apply"), re.sub(r"\W", "_", twins.kernel))
        function = DefinedFunction(module, name, frozenset())
        remark = "its parent" if twins.is_parent else f"as in {test.partition('[')[0]}"
        name = next(each for each in names if each not in taken)
        self.kernels.append(
            KernelProposal(name, function, None, twins.baseline, test, is_half=twins.is_half, remark=remark)
        )
        folders = {*self.python_path, *twins.folders} - {".", "src"}
        self.python_path = sorted(folders)

    def build_with_pip(self) -> None:
        self.build, self.python_path = PIP_BUILD, []
        self.requirements += [each for each in project.missing_for_build(self.root) if each not in self.requirements]


def propose(root: Path, framework: str | None = None, device: str | None = None) -> Proposal:
    found = survey(root)
    named = list(_of_the_catalogue(found))
    votes = Counter(filter(None, (_framework_of(each.function.imports) for each in named)))
    framework = framework or next((name for name, _ in votes.most_common(1)), _framework_of(found.imports) or "numpy")
    device = device or _device_here(found, framework)
    candidates = [*_with_parents(found), *named]
    here = [each for each in candidates if _runs_on(each.function, device)]
    proposal = Proposal(root, framework, device, _chosen(here), found.own_modules, len(candidates) - len(here))
    if not proposal.kept:
        proposal.kernels += _chosen(_without_twins(found, device))
    needs_triton = _is_for_triton(found) or any("triton" in each.function.imports for each in proposal.kept)
    proposal.interprets = device == "cpu" and framework == "torch" and needs_triton
    _add_build(proposal, found)
    for kernel in proposal.kept:
        kernel.obstacle = _obstacle(kernel, proposal, found)
    _add_tests(proposal, found)
    return proposal


def _with_parents(found: Survey) -> Iterator[KernelProposal]:
    for function in (each for each in found.functions if each.parent):
        proposed = KernelProposal(function.name, function, None, f"torch.nn:{function.parent}", None, guesses(function))
        proposed.obstacle = None if proposed.arguments else "its arguments cannot be guessed; give it 'examples'"
        yield proposed


def _of_the_catalogue(found: Survey) -> Iterator[KernelProposal]:
    for function in sorted(found.functions, key=_preference):
        if function.constructor is None and (op := op_named(function.name, found.own_modules)):
            yield KernelProposal(op, function, op, obstacle=why_not_callable(op, function))


def _without_twins(found: Survey, device: str) -> list[KernelProposal]:
    """The most used functions of arrays, each with itself in float64 as its baseline."""

    def takes_arrays(function: DefinedFunction) -> bool:
        first = function.parameters[0].annotation if function.parameters else "none"
        return bool(re.search(r"Tensor|[aA]rray", first) or (not first and _framework_of(function.imports)))

    public = [each for each in found.functions if not each.name.startswith("_") and each.name.islower()]
    usable = [each for each in public if takes_arrays(each) and not each.only_calls and _runs_on(each, device)]
    usable.sort(key=lambda each: (not has_example(each), -found.mentions[each.name]))
    proposed = (KernelProposal(each.name, each, None, each.path, None, guesses(each)) for each in usable)
    return [each for each in proposed if each.arguments][:_MOST_WITHOUT_TWIN]


def _preference(function: DefinedFunction) -> tuple[int, ...]:
    # An extension's function is usually raw, and meant to be reached through the Python that wraps it.
    is_inner = bool(re.search(r"_(forward|fwd)$|\._", function.path))
    return function.parameters is None, is_inner, function.name not in CATALOGUE, function.module.count(".")


def _chosen(candidates: Iterable[KernelProposal]) -> list[KernelProposal]:
    """A few for each op, under names of their own. A function with a twin is not held to the catalogue too."""
    chosen: dict[str, KernelProposal] = {}
    for each in sorted(candidates, key=lambda each: (bool(each.obstacle), bool(each.op))):
        function = each.function
        alike = [other for other in chosen.values() if each.op and other.op == each.op]
        is_spare = alike and (each.obstacle or function.compiled or len(alike) >= _MOST_OF_ONE_OP)
        if is_spare or any(other.function is function for other in chosen.values()):
            continue
        names = (each.name, function.name, f"{function.module.replace('.', '_')}_{function.name}")
        if name := next((name for name in names if name not in chosen), None):
            each.name, chosen[name] = name, each
    return sorted(chosen.values(), key=lambda each: (each.op or each.name, each.name))


def _framework_of(imports: Iterable[str]) -> str | None:
    return next((name for name in _FRAMEWORKS if name in imports), None)


def _device_here(found: Survey, framework: str) -> str:
    if framework != "torch":
        return "cpu"
    if "torch_npu" in found.imports and interpreter().has("torch_npu"):
        return "npu"
    return "cuda" if (_is_for_triton(found) or ".cu" in found.compiled_sources) and _has_nvidia_gpu() else "cpu"


def _is_for_triton(found: Survey) -> bool:
    """As against a library that has a Triton kernel in some corner."""
    return 10 * found.imports["triton"] > found.imports["torch"]


def _has_nvidia_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) and Path("/dev/nvidiactl").exists()


def _runs_on(function: DefinedFunction, device: str) -> bool:
    signs = {*words_of(re.sub(r"\W", "_", function.path)), *function.imports}
    kinds = {kind for kind, pattern in _DEVICE_SIGNS.items() if any(re.fullmatch(pattern, sign) for sign in signs)}
    return not kinds or device.partition(":")[0] in kinds


def _add_build(proposal: Proposal, found: Survey) -> None:
    """Only where the kernels need one: a checkout of plain Python is imported as it is."""
    compiled = found.compiled_sources - (set() if proposal.device.startswith("cuda") else {".cu", ".hip"})
    is_needed = any(each.function.compiled for each in proposal.kept) or (compiled and not proposal.interprets)
    if is_needed and project.is_installable(found.root):
        proposal.build_with_pip()
    elif is_needed and (found.root / "Makefile").exists():
        proposal.build = "make"
    packages = {each.function.module.partition(".")[0] for each in proposal.kept}
    if proposal.build == PIP_BUILD:
        packages -= found.own_modules
    elif not packages:
        packages = {name for name in found.own_modules if name in found.folders}
    folders = {found.folders[name].as_posix() for name in packages if name in found.folders}
    proposal.python_path = sorted(folders - {".", "src"})


def _obstacle(kernel: KernelProposal, proposal: Proposal, found: Survey) -> str | None:
    function = kernel.function
    if function.only_calls:
        return f"it only calls {function.only_calls}"
    if (own := _framework_of(function.imports)) not in (None, proposal.framework):
        return f"it seems to take the arrays of {own}"
    if function.compiled and not proposal.build and found.compiled_sources:
        return "it needs a 'build'"
    imports = function.imports - {"cuda"}
    foreign = sorted(imports - found.own_modules - found.folders.keys() - sys.stdlib_module_names)
    missing = [name for name in foreign if not _is_installed(name) and not proposal.require(name)]
    return f"it needs {', '.join(missing)} under 'requirements'" if missing and proposal.build != PIP_BUILD else None


def _is_installed(module: str) -> bool:
    return PathFinder.find_spec(module, list(map(str, interpreter().folders))) is not None


def _add_tests(proposal: Proposal, found: Survey) -> None:
    def is_for_here(path: Path) -> bool:
        return _runs_on(
            DefinedFunction(path.as_posix(), "", frozenset()), "cuda" if proposal.interprets else proposal.device
        )

    texts = {path.as_posix(): text for path, text in found.tests.items() if is_for_here(path)}
    recorded = [path for path, text in texts.items() if _BUILT_IN_ASSERTION.search(text) or _OWN_ASSERTION.search(text)]
    proposal.all_test_files = [path.as_posix() for path in found.tests]
    proposal.test_files, proposal.tests = list(texts), recorded
    proposal.assertions = sorted({name for path in recorded for name in _OWN_ASSERTION.findall(texts[path])})
    if texts and not _is_installed("pytest") and not proposal.require("pytest"):
        proposal.requirements.append("pytest")
