"""One side of a comparison, running: where its probes come from and what they found on starting."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import psutil

from opgauge.errors import OpgaugeError
from opgauge.records import Revision
from opgauge.suite.fields import COMPILE
from opgauge.suite.model import Kernel, Suite
from opgauge.suite.op_plan import Abilities
from opgauge_runner.cache import cache_folder, key_of, seal
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.activity import clear_abandoned_builds
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import Parent, Probe, ProbeAsParent, ProbeFailed
from opgauge_runner.revisions.environments import Environment
from opgauge_runner.revisions.origins import Origins, packages_of
from opgauge_runner.revisions.preparation import Prepared

_JIT_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR",
               "JAX_COMPILATION_CACHE_DIR")  # fmt: skip


class Parents:
    """One parent for each environment, so that revisions which differ only in their sources share one."""

    def __init__(self, suite: Suite, tick: Callable[[], None]) -> None:
        self._suite, self.tick = suite, tick
        self._running: dict[Environment, Parent] = {}
        self._modules: list[str] = []
        self.jit_folders: set[Path] = set()
        self.with_imports: dict[Side, ProbeAsParent] = {}  # of the sides whose own imports are slow

    def of(self, environment: Environment) -> Parent:
        if environment not in self._running:
            suite = self._suite
            self._running[environment] = Parent(environment, suite.framework, suite.latency.threads, self.tick)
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

    def forget_imports(self) -> None:
        while self.with_imports:
            self.with_imports.popitem()[1].close()

    def close(self) -> None:
        self.forget_imports()
        while self._running:
            self._running.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.forget_imports()
        while self._running:
            self._running.popitem()[1].release()
        for folder in self.jit_folders:
            seal(folder)


class Side:
    def __init__(
        self, prepared: Prepared, suite: Suite, parents: Parents, sides: Sequence[Prepared] = (), jit_key: str = ""
    ) -> None:
        """`suite` is the head's, whose cases both `sides` run."""
        if suite.device.partition(":")[0] == "ipu":  # a second process cannot attach it
            suite = suite.model_copy(update={"latency": suite.latency.model_copy(update={"exclusive": True})})
        self.prepared, self.suite, self.parents = prepared, suite, parents
        # A function that the head renamed is found under its old name in the base.
        self._entries = {name: prepared.suite.kernels.get(name, kernel) for name, kernel in suite.kernels.items()}
        limit = suite.memory_limit_gb
        self.memory_limit = int(limit * 1e9 if limit else psutil.virtual_memory().total / 3)
        self.origins = Origins(prepared, sides)
        self.import_errors: dict[str, str] = {}
        self.kernels: dict[str, messages.KernelFacts] = {}
        self.loaded_files: list[str] | None = None  # of the watched ones, those that importing its kernels loads
        self.watched: Mapping[str, Sequence[int]] = {}  # the lines on which a trace has every branch, by file
        # The framework's own ops compile alike in every revision that shares its environment.
        has_own_code = self._entries or suite.models
        self._jit = cache_folder("jit") / (
            jit_key or (prepared.key if has_own_code else key_of(prepared.environment.folder))
        )
        parents.jit_folders |= {self._jit, cache_folder("jit") / prepared.key}
        parents.of(prepared.environment)

    def with_limits(self, seconds: float, memory: int) -> Self:
        side = copy(self)
        side.suite, side.memory_limit = self.suite.model_copy(update={"timeout": seconds}), memory
        return side

    def with_kernels(self, kernels: Mapping[str, Kernel]) -> "Side":
        """The same revision and device, with other kernels in place of its suite's."""
        prepared, changes = self.prepared, {"kernels": kernels, "models": {}}
        suite_file = replace(prepared.suite_file, suite=prepared.suite.model_copy(update=changes))
        return Side(replace(prepared, suite_file=suite_file), self.suite.model_copy(update=changes), self.parents)

    @property
    def has_kept_imports(self) -> bool:
        return self in self.parents.with_imports and self.parents.with_imports[self].is_alive

    def fork(self, *, with_imports: bool = False) -> Probe:
        clear_abandoned_builds(self._jit / "torch_extensions_dir")
        if with_imports and self.has_kept_imports:
            return Probe(self.parents.with_imports[self], self.memory_limit)
        return Probe(self.parents.of(self.prepared.environment), self.memory_limit, self.suite.device)

    def start_request(self, *, for_oracles: bool, poison: bool, core: int | None) -> messages.Start:
        prepared, suite = self.prepared, self.suite
        is_kept_off = (
            for_oracles and suite.latency.exclusive
        )  # a device that one process alone can hold is the kernel's
        tuning = cache_folder("tuning", key_of("description" in vars(self) and self.description.accelerator))
        own = {"OPGAUGE_TUNING_DIR": str(tuning), "OPGAUGE_TF32": "1" * (suite.tf32 and not for_oracles)}
        return messages.Start(
            folders=[str(folder) for folder in prepared.import_folders],
            own_packages=str(prepared.environment.packages) if prepared.installs else None,
            suite_folder=str(prepared.beside_suite) if prepared.beside_suite else None,
            after_suite_folder=[str(folder) for folder in prepared.after_suite_folder],
            folder=str(prepared.root or self.parents.of(prepared.environment).scratch.name),
            variables={name: str(self._jit / name.lower()) for name in _JIT_CACHES} | own,
            device="cpu" if is_kept_off else suite.device,
            threads=suite.latency.threads,
            options={} if is_kept_off else suite.options,
            kernels={} if for_oracles else {name: kernel.call for name, kernel in self._entries.items()},
            in_place=[name for name, kernel in self._entries.items() if "inplace" in kernel.forms],
            opens_device=not for_oracles,
            poison=poison,
            core=core,
            watched=None if for_oracles else self.watched,
            lists_watched_files=bool(self.watched) and self.loaded_files is None and not for_oracles,
        )

    def start_error(self, failed: ProbeFailed) -> OpgaugeError:
        if failed.kind in ("crash", "timeout"):
            return OpgaugeError(f"importing the kernels of {self.prepared.name} failed: {failed}")
        if failed.kind == "unsupported":
            return OpgaugeError(str(failed))
        if failed.kind == "bad_option":
            return OpgaugeError(f"the suite's options do not fit {self.suite.framework}: {failed}")
        return OpgaugeError(f"cannot use the device {self.suite.device}: {failed}")

    def note_started(self, started: messages.Started, loaded: dict[str, str]) -> None:
        self.loaded_files = self.loaded_files if started.watched_files is None else started.watched_files
        imported = packages_of(self._entries[name].call for name in started.kernels)
        self.origins.check(loaded, unused=packages_of(each.call for each in self._entries.values()) - imported)
        for name, error in started.errors.items():
            self.import_errors[name] = f"cannot import {self._entries[name].call}: {error}"
        for name in started.kernels.keys() - self.kernels.keys():  # every probe of a side imports the same files
            self.origins.check_named(self._entries[name].call, started.kernels[name].origin)
            self.kernels[name] = started.kernels[name]

    @property
    def notes(self) -> list[str]:
        return [*self.prepared.notes, *self.origins.notes]

    @cached_property
    def description(self) -> messages.Description:
        with Launcher(self, poison=True) as launcher:
            try:
                launcher.start()
                started = time.monotonic()
                compiles = any(COMPILE in each.rivals.values() for each in self.suite.kernels.values())
                found = launcher.ask(messages.Describe([*self.suite.modes, *["compiled"] * compiles]))
                if found.device == "cpu" and self._entries:
                    launcher.keep_imports(started)
                return found
            except ProbeFailed as failed:
                raise OpgaugeError(f"cannot use the device {self.suite.device}: {failed}") from None

    @property
    def abilities(self) -> Abilities:
        found, kernels = self.description, self.kernels
        without_axis = [name for name, each in kernels.items() if not each.takes_axis]
        defaults = {name: each.defaults for name, each in kernels.items()}
        return Abilities(found.dtypes, found.gradients, without_axis, found.lacks, found.slow_modes, defaults)

    @property
    def revision(self) -> Revision:
        software = self.prepared.environment.installed() | self.description.software
        file = self.prepared.suite_file
        update = {"suite": file.text, "suite_path": file.path and str(file.path.resolve()), "software": software}
        return self.prepared.source.revision.model_copy(update=update)
