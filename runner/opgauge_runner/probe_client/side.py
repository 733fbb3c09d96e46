"""One side of a comparison, running: where its probes come from and what they found on starting."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Self
from uuid import uuid4

import psutil

from opgauge.errors import OpgaugeError
from opgauge.records import Revision
from opgauge.suite.model import Suite
from opgauge.suite.planning import Abilities
from opgauge_runner.cache import cache_folder, key_of, seal
from opgauge_runner.hardware import describe_hardware
from opgauge_runner.probe.wire import Message
from opgauge_runner.probe_client.activity import clear_abandoned_builds
from opgauge_runner.probe_client.processes import Parent, Probe, ProbeLost
from opgauge_runner.revisions.environments import Environment
from opgauge_runner.revisions.origins import Origins, packages_of
from opgauge_runner.revisions.preparation import Prepared

START_SECONDS = 600  # importing a kernel may compile it
_JIT_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR",
               "JAX_COMPILATION_CACHE_DIR")  # fmt: skip


class Parents:
    """One parent for each environment, so that revisions which differ only in their sources share one."""

    def __init__(self, suite: Suite, tick: Callable[[], None]) -> None:
        self._suite, self._tick = suite, tick
        self._running: dict[Environment, Parent] = {}
        self._modules: list[str] = []
        self.jit_folders: set[Path] = set()

    def of(self, environment: Environment) -> Parent:
        if environment not in self._running:
            suite = self._suite
            self._running[environment] = Parent(environment, suite.framework, suite.latency.threads, self._tick)
        return self._running[environment]

    @property
    def restart_seconds(self) -> float:
        return max(parent.import_seconds for parent in self._running.values())

    def restart(self) -> None:
        """Forks inherit their parent's address layout, which can favour one side for as long as it lives."""
        environments = list(self._running)
        self.close()
        for environment in environments:
            self.of(environment).preload(self._modules)

    def preload(self, modules: Iterable[str]) -> None:
        self._modules = sorted(set(modules))
        for parent in self._running.values():
            parent.preload(self._modules)

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        while self._running:
            self._running.popitem()[1].release()
        for folder in self.jit_folders:
            seal(folder)


class Side:
    def __init__(self, prepared: Prepared, suite: Suite, parents: Parents, sides: Sequence[Prepared] = ()) -> None:
        """`suite` is the head's, whose cases both `sides` run."""
        if suite.device.partition(":")[0] == "ipu":  # a second process cannot attach it
            suite = suite.model_copy(update={"latency": suite.latency.model_copy(update={"exclusive": True})})
        self.prepared, self.suite, self.parents = prepared, suite, parents
        # A function that the head renamed is found under its old name in the base.
        self._kernels = {name: prepared.suite.kernels.get(name, kernel) for name, kernel in suite.kernels.items()}
        limit = suite.memory_limit_gb
        self._memory_limit = int(limit * 1e9 if limit else psutil.virtual_memory().total / 3)
        self.origins = Origins(prepared, sides)
        self.import_errors: dict[str, str] = {}
        self.framework_ops: set[str] = set()  # kernels that are the framework's own op
        self.defaults: dict[str, Message] = {}  # of each kernel's own signature
        self._without_axis: set[str] = set()
        self._checked: Message = {}
        # The framework's own ops compile alike in every revision that shares its environment.
        has_own_code = self._kernels or suite.models
        self._jit = cache_folder("jit") / (prepared.key if has_own_code else key_of(prepared.environment.folder))
        parents.jit_folders |= {self._jit, cache_folder("jit") / prepared.key}
        parents.of(prepared.environment)

    def with_limits(self, seconds: float, memory: int) -> Self:
        side = copy(self)
        side.suite, side._memory_limit = self.suite.model_copy(update={"timeout": seconds}), memory
        return side

    def open(self, *, poison: bool = False, core: int | None = None, bare: bool = False) -> Probe:
        """A fresh process with the kernels imported; a `bare` one has none, and leaves the device alone."""
        return self.started(self.starting(poison=poison, core=core, bare=bare))

    def starting(self, *, poison: bool = False, core: int | None = None, bare: bool = False) -> Probe:
        prepared = self.prepared
        parent = self.parents.of(prepared.environment)
        probe = Probe(parent, self._memory_limit, self.suite.device)
        clear_abandoned_builds(self._jit / "torch_extensions_dir")
        probe.send(
            {
                "do": "start",
                "folders": [str(folder) for folder in prepared.import_folders],
                "after": str(prepared.environment.packages) if prepared.installs else None,
                "suite_folder": prepared.beside_suite and str(prepared.beside_suite),
                "after_suite_folder": [str(folder) for folder in prepared.after_suite_folder],
                "folder": str(prepared.root or parent.scratch.name),
                "variables": {name: str(self._jit / name.lower()) for name in _JIT_CACHES},
                "device": None if bare else self.suite.device,
                "threads": self.suite.latency.threads,
                "options": {} if bare else self.suite.options,
                "kernels": {} if bare else {name: kernel.call for name, kernel in self._kernels.items()},
                "in_place": [name for name, kernel in self._kernels.items() if "inplace" in kernel.forms],
                "poison": poison,
                "core": core,
            }
        )
        return probe

    def started(self, probe: Probe) -> Probe:
        loaded: dict[str, str] = {}
        probe.on_import = loaded.update
        try:
            reply, _ = probe.receive(START_SECONDS)
        except ProbeLost as lost:
            raise OpgaugeError(f"importing the kernels of {self.prepared.name} failed: {lost}") from None
        if "kernels" not in reply:
            probe.close()
            if "bad_option" in reply:
                raise OpgaugeError(f"the suite's options do not fit {self.suite.framework}: {reply['bad_option']}")
            raise OpgaugeError(f"cannot use the device {self.suite.device}: {next(iter(reply.values()))}")
        probe.on_import = self.origins.check
        imported = [self._kernels[name].call for name, found in reply["kernels"].items() if "error" not in found]
        self.origins.check(
            loaded, unused=packages_of(each.call for each in self._kernels.values()) - packages_of(imported)
        )
        # Every probe of a side imports the same files.
        for name, found in reply["kernels"].items() if reply != self._checked else ():
            if "error" in found:
                self.import_errors[name] = f"cannot import {self._kernels[name].call}: {found['error']}"
                continue
            self.check_origin(self._kernels[name].call, found["origin"])
            if found["is_frameworks"]:
                self.framework_ops.add(name)
            self.defaults[name] = found["defaults"]
            if not found["axis"]:
                self._without_axis.add(name)
        self._checked = reply
        return probe

    def check_origin(self, path: str, origin: str | None) -> None:
        self.origins.check_named(path, origin)

    @property
    def notes(self) -> list[str]:
        return [*self.prepared.notes, *self.origins.notes]

    @cached_property
    def description(self) -> Message:
        probe = self.open()
        try:
            reply, _ = probe.ask({"do": "describe", "modes": self.suite.modes}, timeout=START_SECONDS)
        finally:
            probe.close()
        if "software" not in reply:
            raise OpgaugeError(f"cannot use the device {self.suite.device}: {next(iter(reply.values()))}")
        return reply

    @cached_property
    def key(self) -> str:
        """Changes with anything that this side's outputs could depend on."""
        machine = describe_hardware(self.description["accelerator"]).fingerprint
        # Files beside a suite belong to no revision, so nothing can be remembered of kernels that may lie there.
        unversioned = uuid4() if self._kernels and self.prepared.has_unversioned_files else None
        suite = self.suite
        settings = [suite.framework, suite.device, suite.latency.threads, self._kernels, self.description["software"]]
        return key_of(self.prepared.key, machine, settings, suite.options, unversioned)

    @property
    def abilities(self) -> Abilities:
        found = self.description
        return Abilities(found["dtypes"], found["gradients"], self._without_axis, found["lacks"], found["slow_modes"])

    @property
    def revision(self) -> Revision:
        software = self.prepared.environment.installed() | self.description["software"]
        file = self.prepared.suite_file
        update = {"suite": file.text, "suite_path": file.path and str(file.path.resolve()), "software": software}
        return self.prepared.source.revision.model_copy(update=update)
