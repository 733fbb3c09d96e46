"""What the runner asks of a probe, and what each request is answered with. Any may be answered with a Failure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Optional, TypeVar

from opgauge.calls.call import Argument, Call, Keywords
from opgauge.calls.results import Results, Tensor
from opgauge_runner.probe.wire import sendable

Answer = TypeVar("Answer")


class Request(Generic[Answer]):
    pass


@sendable
@dataclass
class ProbeReply:
    answer: Any
    loaded: dict[str, str] = field(default_factory=dict)  # the files of the modules imported since the last one
    device_lost: bool = False


# To the parent, which has imported the framework.


@sendable
@dataclass
class Fork(Request[int]):
    device: str | None
    command: Sequence[str]  # to start over with, where the device cannot be used after a fork


@sendable
@dataclass
class Reap(Request[int]):
    pid: int


@sendable
@dataclass
class Preload(Request[None]):
    modules: Sequence[str]


@sendable
@dataclass
class MissingModule:
    name: str


# Starting.


@sendable
@dataclass
class KernelFacts:
    origin: str | None  # its module's file
    parameters: tuple[str, ...]
    takes_axis: bool
    is_frameworks: bool  # the framework's own op, under whatever name
    defaults: dict[str, Any]  # those that are a number or a text
    code: tuple[str, int] | None  # the file and line of its definition


@sendable
@dataclass
class Started:
    kernels: dict[str, KernelFacts]
    errors: dict[str, str]  # of those that cannot be imported
    watched_files: list[str] | None = None  # those that importing them has loaded, if that was asked


@sendable
@dataclass
class Start(Request[Started]):
    folders: Sequence[str]  # to import from
    own_packages: str | None  # where the revision is installed, if it is
    suite_folder: str | None
    after_suite_folder: Sequence[str]
    folder: str  # to work in
    variables: Mapping[str, str]
    device: str
    threads: int
    options: Keywords
    kernels: Mapping[str, str]  # the path of each
    in_place: Sequence[str]  # those that list that form
    opens_device: bool  # at once; otherwise only if a baseline needs it
    poison: bool
    core: int | None
    watched: Mapping[str, Sequence[int]] | None  # the lines on which a trace has every branch, by file; None for all
    lists_watched_files: bool


@sendable
@dataclass
class BecomeParent(Request[bool]):
    """If it is safe, the probe from now on only forks others, which have all that it has imported."""


@sendable
@dataclass
class Description:
    software: dict[str, str]
    accelerator: str | None
    device: str
    device_id: str
    interpreter: str | None
    faults: dict[str, str]  # that the self-test can plant
    dtypes: tuple[str, ...]
    gradients: bool
    lacks: dict[str, list[str]]  # by mode
    slow_modes: tuple[str, ...]
    script: str  # the start of each reproducer
    imports: list[str]  # slow ones that the parent may make for all probes
    gradient_imports: tuple[str, ...]
    ruled_out: list[str]  # checks, each with what rules it out


@sendable
@dataclass
class Describe(Request[Description]):
    modes: Sequence[str]


# Kernels.


@sendable
@dataclass
class MakeCall(Request[Results]):
    call: Call
    tensors: Sequence[Tensor]
    traced: bool = False


@sendable
@dataclass
class MakeCalls(Request[Results]):
    """One reply for each, so that the runner knows which one a crash belongs to."""

    calls: Sequence[MakeCall]


@sendable
@dataclass
class CallSource:
    imports: list[str]
    source: str
    form: str


@sendable
@dataclass
class WriteCall(Request[CallSource]):
    call: Call


# Oracles. These go to a probe that imports no kernel.


@sendable
@dataclass
class Inspection:
    origin: str | None
    parameters: tuple[str, ...]
    defaults: dict[str, Any]  # those that are plain values
    choices: dict[str, tuple[Any, ...]]  # the values to try, of the parameters that are flags
    is_module: bool = False
    is_built: bool = False  # the path names a class, or a function that builds the module
    state: dict[str, Tensor] = field(default_factory=dict)  # its parameters, and then its saved buffers
    buffers: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    constants: dict[str, tuple[int, float]] = field(default_factory=dict)  # such parameters' size and value
    is_training: bool = False


@sendable
@dataclass
class Inspect(Request[Inspection]):
    path: str
    init: Keywords | None = None
    builds: bool = False  # a class is to be taken for a module's


@sendable
@dataclass
class Example:
    arguments: tuple[Argument, ...]
    values: dict[str, Any]  # of the arguments that are plain
    tensors: dict[str, Tensor]
    layouts: list[str]
    differentiated: list[bool]
    init: Keywords | None = None  # what a test built the kernel's module with


@sendable
@dataclass
class ReadExamples(Request[list[Example]]):
    path: str
    keywords: Keywords
    parameters: Sequence[str]  # of the function that they are for


@sendable
@dataclass
class Evaluate(Request[Results]):
    """Of a user's function, or with no path of the framework's own op."""

    path: str | None
    call: Call
    tensors: Sequence[Tensor]
    wide: bool = False  # in float64 throughout
    in_numpy: bool = False  # whatever the suite's framework is
    seed: int | None = None
    traced: bool = False


@sendable
@dataclass
class Validate(Request[Optional[str]]):
    path: str
    call: Call
    tensors: Sequence[Tensor]
    results: Results


@sendable
@dataclass
class Generate(Request[Tensor]):
    path: str
    seed: int
    shape: tuple[int, ...]


@sendable
@dataclass
class ListOwnFiles(Request[list[str]]):
    """Of the loaded modules that are neither installed, nor Python's, nor opgauge's."""


# A project's own tests. Their answers are in testing/records.py.


@sendable
@dataclass
class OpenTests(Request[Any]):
    folder: str
    arguments: Sequence[str]  # for pytest
    assertions: Sequence[str]
    seed: int
    python_path: str
    fatal_files: Sequence[str]  # that have ended an earlier process
    importing: str  # a file that is to name the file of tests being imported
    sample: Sequence[str] | None  # where a sample of each test's rows will do, the ids that must be in it


@sendable
@dataclass
class WantedCalls:
    kernel: str
    plain: str | None  # the function that must take them too
    most: int


@sendable
@dataclass
class RunTest(Request[Any]):
    test: str
    name: str  # of the row
    moved: Keywords
    seed: int
    seconds: float | None
    traced: bool = False
    watched: bool = False  # for kernels and their baselines
    wanted: WantedCalls | None = None


@sendable
@dataclass
class CloseTests(Request[None]):
    pass


# Timing.


@sendable
@dataclass
class Calibration:
    first_call: float
    bytes: int
    cost: float  # of one more call, any preparing of inputs and caches included
    check_cost: float
    clock_costs: dict[str, float] | None  # on a device with two clocks


@sendable
@dataclass
class Prepare(Request[Optional[Calibration]]):
    subject: Any  # a MakeCall, or a source's own kind
    cache: str = "warm"
    layout_seed: int = 0
    clocked: bool = False
    judged: bool = False


@sendable
@dataclass
class TimeBlock(Request[float]):
    calls: int
    warm: int
    check: bool
    on_wall: bool | None


@sendable
@dataclass
class Conclusion:
    seen: list[dict[str, Tensor]]  # the results worth judging
    unscored: dict[str, str]
    calls: int
    unchecked: int
    memory: int | None = None
    details: dict[str, str] = field(default_factory=dict)


@sendable
@dataclass
class Conclude(Request[Conclusion]):
    inspect: bool


@sendable
@dataclass
class Replay(Request[Conclusion]):
    calls: int


@sendable
@dataclass
class ProfileOps(Request[Optional[tuple[list[Any], float]]]):
    calls: int


@sendable
@dataclass
class AdmitSampler(Request[None]):
    runner: int


@sendable
@dataclass
class RunMarked(Request[None]):
    label: str
    calls: int
    seconds: float


@sendable
@dataclass
class Clocks:
    """Seconds for one call, by the backend's clock and by the wall's."""

    backend: float
    wall: float
    name: str


@sendable
@dataclass
class CheckClock(Request[Clocks]):
    subject: MakeCall


@sendable
@dataclass
class WatchCompilers(Request[list[str]]):
    """Makes the call, and says what compiled meanwhile."""

    subject: MakeCall


@sendable
@dataclass
class MeasurePeak(Request[dict[str, Any]]):
    dtypes: Sequence[str]
