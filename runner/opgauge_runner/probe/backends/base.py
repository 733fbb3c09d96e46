"""What opgauge needs from a framework."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opgauge.calls.call import Call
from opgauge.calls.results import FailureKind, Tensor
from opgauge_runner.probe import devices, system
from opgauge_runner.probe.clocks import Clock, HostClock, Thunk
from opgauge_runner.probe.guards import Guards
from opgauge_runner.probe.profiling import OpTime

_AUGMENTED = {
    "+": "iadd", "-": "isub", "*": "imul", "/": "itruediv", "//": "ifloordiv", "%": "imod", "**": "ipow",
    "&": "iand", "|": "ior", "^": "ixor", "<<": "ilshift", ">>": "irshift",
}  # fmt: skip


class Unsupported(Exception):
    """The case cannot be run here. That is no failure."""

    failure: ClassVar[FailureKind] = "unsupported"


class KernelRefused(Unsupported):
    """By the kernel itself, which is a failure where the suite lists the call."""

    failure = "refused"


class Broken(Exception):
    """A baseline, its examples or a validator cannot be used. The text follows the function's name."""

    failure: ClassVar[FailureKind] = "broken"


class BadOption(ValueError):
    """The suite's `options` do not fit this backend."""

    failure: ClassVar[FailureKind] = "bad_option"


class Entry(NamedTuple):
    """A catalogue op as an expression of the inputs x, y and z and of the op's keywords."""

    plain: str
    out: bool | str = False  # its outermost call takes out=; or the expression that does
    inplace: str | None = None
    scalars: bool = False  # its second input may be a Python number
    # What the framework defines otherwise, each with the reason: "nan" (outputs of NaN inputs), or a dtype's name.
    differs: Mapping[str, str] = {}
    # Conditions on the keywords, `form`, `shapes`, `ndim` (of x), `within` (the dtype) and `must_raise`, each with why.
    needs: Mapping[str, str] = {}


def _facts(call: Call) -> dict[str, Any]:
    facts = {name: getattr(call, name) for name in ("form", "shapes", "must_raise")}
    return {**call.defaults, **call.keywords, **facts, "ndim": len(call.shapes[0]), "within": call.dtype}


class Backend(ABC):
    dtypes: ClassVar[tuple[str, ...]]  # tried unless a suite names others
    modes: ClassVar[tuple[str, ...]] = ("eager",)
    slow_modes: ClassVar[tuple[str, ...]] = ()  # each shape costs seconds of compiling, so fewer are generated
    has_gradients: ClassVar[bool] = False
    has_autograd: ClassVar[bool] = False  # it differentiates any Python function, whatever that returns
    gradient_imports: ClassVar[tuple[str, ...]] = ()  # what the first gradient of each process would import
    mode_imports: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # likewise, for the first call in a mode
    resizes_out: ClassVar[bool] = False
    has_views = True  # slicing an array gives a strided view, not a packed copy
    has_operators: ClassVar[bool] = True  # `x + y` runs the framework's own kernel
    narrow_indices: ClassVar[bool] = False  # positions and counts may come as int32
    measures_peak: ClassVar[bool] = False  # `assign`, `+=` and `@` show the best that the device can do
    default_options: ClassVar[Mapping[str, Any]] = {}  # all that a suite's `options` may set
    helpers: ClassVar[Mapping[str, Any]] = {}  # names that entries use and that `script` defines too
    # For the self-test, each as the body of a kernel that has `inputs` and a sound `op`.
    # See docs/guides/own-backend.md.
    planted_faults: Mapping[str, str] = {}
    least_versions: ClassVar[Mapping[str, tuple[int, ...]]] = {}  # by module; an older one is refused
    imports: ClassVar[Mapping[str, str]]  # the statement that defines each name that entries use
    entries: ClassVar[Mapping[str, Entry]]

    def __init__(self, device: str, threads: int, options: Mapping[str, Any] | None = None) -> None:
        self.device, self.threads = device, threads
        for name in options or ():
            if name not in self.default_options:
                known = f"has {', '.join(self.default_options)}" if self.default_options else "has none"
                raise BadOption(f"there is no option {name!r}; this framework {known}")
        self.options = {**self.default_options, **(options or {})}
        for name, least in self.least_versions.items():
            version = sys.modules[name].__version__
            if tuple(map(int, re.findall(r"\d+", version))) < least:
                needed = ".".join(map(str, least))
                raise Unsupported(f"{name} {version} is too old to be judged: opgauge needs {name} {needed} or later")
        self.allows_tf32 = bool(os.environ.get("OPGAUGE_TF32"))
        if not self.allows_tf32:
            self.keep_float32()

    def keep_float32(self) -> None:
        """Has float32 products keep all their bits. NVIDIA's libraries read this variable, whoever calls them."""
        if self.device != "cpu":
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"

    def tf32_in_use(self) -> str:
        """Asked after a call: by which switch the kernel has turned TF32 on, as in "through allow_tf32"."""
        return ""

    def ruled_out(self) -> list[str]:
        """The checks that this version or platform cannot make, each as a sentence for the report."""
        return []

    def release_memory(self) -> None:  # noqa: B027
        """Comes after each case. Gives back what an allocator has cached, since other processes share the device."""

    def chosen(self, option: str, *valid: Any) -> Any:
        """The option's value, which must be one of those given."""
        if self.options[option] not in valid:
            raise BadOption(f"{option} is one of {', '.join(map(str, valid))}, not {self.options[option]!r}")
        return self.options[option]

    @abstractmethod
    def to_native(self, tensor: Tensor) -> Any:
        """A contiguous copy on the device."""

    @abstractmethod
    def to_numpy(self, value: Any) -> Tensor: ...

    @abstractmethod
    def script(self) -> str:
        """For reproducers: source that defines to_native(array, dtype), to_numpy(value), in_mode(function, mode)
        and, with gradients, gradients(function, inputs, wanted, upstream)."""

    def before_imports(self) -> list[str]:
        """For reproducers: statements that must run before a kernel is imported. `os` is at hand."""
        return ['os.environ["NVIDIA_TF32_OVERRIDE"] = "0"'] * (os.environ.get("NVIDIA_TF32_OVERRIDE") == "0")

    def software(self) -> dict[str, str]:
        """Versions and settings that can change a result."""
        return {}

    def accelerator(self) -> str | None:
        return None

    def interpreter(self) -> str | None:
        """What runs the kernels in place of their device, if anything does. Nothing is timed then."""
        return None

    def device_id(self) -> str:
        """The same for all processes that use this device, however each one numbers the devices."""
        return devices.identity_of(self.device)

    @classmethod
    def survives_fork(cls, device: str) -> bool:
        """Whether a process that was forked after importing the framework can use the device."""
        return True

    def check_device(self) -> None:
        """Raises if an error has left the device unusable for this process, as an illegal access does on a GPU."""
        if self.device != "cpu":
            with contextlib.suppress(Unsupported):
                self.to_numpy(self.to_native(Tensor("float32", np.ones(1, np.float32))))
            self.synchronize()

    def lacks(self, mode: str) -> list[str]:
        """Of "strides" and the call forms, those that no op has in this mode. No case is generated for them."""
        has = {
            "strides": self.has_views,
            "out": any(entry.out for entry in self.entries.values()),
            "inplace": any(entry.inplace for entry in self.entries.values()),
            "operator": self.has_operators,
            "augmented": self.has_operators,
        }
        return [name for name, present in has.items() if not present]

    def begin(self, call: Call) -> None:  # noqa: B027
        """Comes before each case, and may refuse it as Unsupported."""

    def in_mode(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        return function

    def dressed(self, value: Any, *, storage_format: int | None, named: bool) -> Any:
        """An operand as a vendor's case asks for it: in an Ascend storage format, or with named axes."""
        if storage_format:
            raise Unsupported(f"storage format {storage_format} exists only on an Ascend device")
        if named:
            raise Unsupported("this framework has no named tensors")
        return value

    @contextlib.contextmanager
    def fallbacks(self, function: Callable[..., Any]) -> Iterator[list[str]]:
        """Surrounds a case's calls, and then holds what ran elsewhere or otherwise than it was asked to."""
        yield []

    def guards(self, call: Call) -> Guards:
        """For one call: poison and guard bands, where the framework's arrays can have them."""
        return Guards()

    def repeated(self, value: Any, times: int) -> Any:
        """The array that many times over along its first axis, built on the device."""
        raise Unsupported("this framework's backend builds no huge inputs")

    def preceded(self, value: Any, rows: int) -> Any:
        """The array after that many further rows, which are never touched."""
        raise Unsupported("this framework's backend builds no huge inputs")

    def fed(self, target: Any, leaf: Any) -> Any:
        """The target, with the leaf's values and with a gradient that flows back to it."""
        raise Unsupported("this framework has no gradient of an argument that is written")

    def history(self, value: Any) -> object:
        """The last step that autograd has recorded of the array's memory."""
        return None

    def has_own_backward(self, outputs: list[Any]) -> bool:
        """Whether a backward pass that is not the framework's lies behind them, or may."""
        return True

    def differentiate(
        self, function: Callable[..., Any], inputs: list[Any], wanted: list[int]
    ) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
        """The outputs, and a function from their upstream gradients to those of the wanted inputs."""
        raise Unsupported("this framework has no gradients")

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all work on the device."""

    def finish(self, result: Any) -> None:
        """Waits until a call's result has been computed."""
        self.synchronize()

    def assign(self, target: Any, source: Any) -> None:
        target[...] = source

    def clock(self, call: Thunk, restore: Thunk | None, cache: str) -> Clock:
        return HostClock(call, restore, cache, self.finish, serial=self.threads == 1 and self.device == "cpu")

    def profile_ops(self, call: Thunk, restore: Thunk | None, calls: int) -> tuple[list[OpTime], float] | None:
        """Where the framework has a profiler: its ops in that many calls, and the seconds of one call under it."""
        return None

    def peak_memory(self, call: Thunk) -> int | None:
        return system.peak_growth(call) if self.device == "cpu" else None

    def means_unsupported(self, error: BaseException) -> bool:
        return isinstance(error, NotImplementedError)

    def check_native_result(self, call: Call, outputs: list[Tensor]) -> None:  # noqa: B027
        """Raises Unsupported where the framework's own op only seemed to have the case's dtype."""

    def framework_call(self, call: Call, names: list[str]) -> tuple[list[str], str, str, dict[str, str]]:
        """The imports and the expression for one of the framework's own ops, its form, and what is not scored."""
        op, form, symbol = call.op, call.form, call.operator
        entry = self.entries.get(op)
        if entry is None:
            raise Unsupported(f"this framework has no {op}")
        text = " ".join([entry.plain, *entry.needs])
        for name, value in call.keywords.items():
            if value != call.defaults.get(name) and not re.search(rf"\b{name}\b", text):
                raise Unsupported(f"{op} takes no {name} here")
        if call.dtype in entry.differs:
            raise Unsupported(entry.differs[call.dtype])
        for condition, reason in entry.needs.items():
            if not eval(condition, _facts(call)):
                raise Unsupported(reason)
        if form in ("operator", "augmented") and not self.has_operators:
            raise Unsupported("this framework has no operators")
        if form == "operator":
            body, form = (f"x {symbol} y" if len(names) == 2 else f"{symbol}x"), "plain"
        elif form == "augmented":
            body, form = f"operator.{_AUGMENTED[str(symbol)]}(x, y)", "inplace"
        elif any(each.scalar for each in call.operands) and not entry.scalars:
            raise Unsupported(f"{op} takes no Python number here")
        elif form == "out" and entry.out:
            body = entry.out if isinstance(entry.out, str) else entry.plain.removesuffix(")") + ", out=out)"
        elif form == "inplace" and entry.inplace:
            body = entry.inplace
        elif form == "plain":
            body = entry.plain
        else:
            raise Unsupported(f"{op} has no {form} form here")
        statements = {"operator": "import operator", **self.imports}
        used = [statement for name, statement in statements.items() if re.search(rf"\b{name}\b", body)]
        return used, body, form, {"nan": entry.differs["nan"]} if "nan" in entry.differs else {}
