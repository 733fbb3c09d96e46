"""One forked probe: answers the runner's requests until the runner hangs up."""

from __future__ import annotations

import gc
import os
import socket
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from opgauge.calls.results import Failure, Results, Tensor
from opgauge_runner.probe import devices, loaded, messages, model_messages, opinfo_messages, system, wire
from opgauge_runner.probe.backends import triton_interpreter, triton_tuning
from opgauge_runner.probe.backends.base import Backend, BadOption, Broken, KernelRefused, Unsupported
from opgauge_runner.probe.calls import run_call
from opgauge_runner.probe.clock_check import check_clock
from opgauge_runner.probe.compilations import Compilations
from opgauge_runner.probe.examples import read_examples
from opgauge_runner.probe.forking import serve_forks
from opgauge_runner.probe.functions import Functions, describe_error
from opgauge_runner.probe.oracle import Oracles, generate, validate
from opgauge_runner.probe.peak import measure_peak
from opgauge_runner.probe.timed import CaseSubject, Subject, TimedCall
from opgauge_runner.probe.tracing import Tracer


def serve(channel: socket.socket, backend_class: type[Backend], session: _Session | None = None) -> None:
    session = session or _Session(backend_class)
    session.channel = channel
    while True:
        try:
            request = wire.receive(channel)
        except EOFError:
            return None
        if isinstance(request, messages.BecomeParent):
            wire.send(channel, messages.ProbeReply(can_fork := system.can_fork()))
            if can_fork:
                return serve_forks(channel, backend_class, lambda own: serve(own, backend_class, session))
            continue
        for each in request.calls if isinstance(request, messages.MakeCalls) else [request]:
            wire.send(channel, session.reply(each))
            if isinstance(each, (messages.MakeCall, messages.Evaluate)) and _is_large(each.tensors):
                gc.collect()
                system.release_free_memory()
        del request, each  # their arrays may be large


def _is_large(tensors: Sequence[Tensor]) -> bool:
    return sum(each.data.nbytes for each in tensors) > 2**24


class _Session:
    channel: socket.socket
    backend: Backend
    functions: Functions
    oracles: Oracles
    _timed: TimedCall | None = None

    def __init__(self, backend_class: type[Backend]) -> None:
        self._backend_class = backend_class
        self._handlers: dict[type, Callable[[Any], Any]] = {
            messages.Start: self._start,
            messages.Describe: self._describe,
            messages.MakeCall: self._make_call,
            messages.WriteCall: self._write_call,
            messages.Inspect: lambda request: self.oracles.inspect(request),
            messages.ReadExamples: lambda request: read_examples(self.oracles.backend(), request),
            messages.Evaluate: lambda request: self.oracles.evaluate(request),
            messages.Validate: validate,
            messages.Generate: generate,
            messages.ListOwnFiles: lambda request: loaded.own_files(),
            messages.OpenTests: self._open_tests,
            messages.RunTest: lambda request: self._tests.run(request),
            messages.CloseTests: lambda request: self._tests.close(),
            messages.Prepare: self._prepare,
            messages.TimeBlock: lambda request: self.timed.time(request),
            messages.Replay: lambda request: self.timed.replay(request.calls),
            messages.Conclude: lambda request: self.timed.conclude(inspect=request.inspect),
            messages.ProfileOps: lambda request: self.timed.profile(request.calls),
            messages.AdmitSampler: lambda request: system.allow_tracing_by(request.runner),
            messages.RunMarked: lambda request: self.timed.run_marked(request.label, request.calls, request.seconds),
            messages.CheckClock: lambda request: check_clock(self._subject(request.subject)),
            messages.WatchCompilers: lambda request: self._compilations.during(self._subject(request.subject)),
            messages.MeasurePeak: lambda request: measure_peak(self.backend, request.dtypes),
            **dict.fromkeys(model_messages.REQUESTS, lambda request: self._models.answer(request)),
            opinfo_messages.ListOpEntries: self._opinfo,
            opinfo_messages.RunSamples: self._opinfo,
        }

    def reply(self, request: object) -> messages.ProbeReply:
        try:
            answer = self._handlers[type(request)](request)
        except BaseException as error:  # a kernel may even call sys.exit
            answer = self._failure(error)
        # A kernel may import only once it is called.
        is_lost = self._is_device_lost(answer)
        if isinstance(request, (messages.MakeCall, messages.Evaluate)) and not is_lost:
            self.oracles.release_memory()
        return messages.ProbeReply(answer, loaded.newly_loaded(), is_lost)

    def _failure(self, error: BaseException) -> Failure:
        for kind in (KernelRefused, Unsupported, BadOption, Broken):
            if isinstance(error, kind):
                return Failure(kind.failure, str(error))
        if isinstance(error, triton_tuning.RejectedConfiguration):
            return Failure("skipped", f"{error} rejects them")
        if lacking := _lacking_package(error):
            return Failure("unsupported", f"it needs {lacking}, which is not installed; see 'requirements'")
        if hasattr(self, "backend") and self.backend.means_unsupported(error):
            return Failure("refused", describe_error(error).removeprefix("NotImplementedError: "))
        return Failure("exception", describe_error(error))

    def _is_device_lost(self, answer: object) -> bool:
        """After some errors every later call in the process fails too, and would be blamed for it."""
        errors = [answer.detail] if isinstance(answer, Failure) else []
        if isinstance(answer, opinfo_messages.OpSamples):
            failures = [each.failure for each in answer.by_key.values() if each.failure]
            errors = [each.detail for each in failures if each.kind == "exception"]
        if errors and hasattr(self, "backend"):
            try:
                self.backend.check_device()
            except Exception:
                return True
        return any(map(devices.is_driver_error, errors))

    def _start(self, request: messages.Start) -> messages.Started:
        sys.dont_write_bytecode = True  # the folder beside a suite file is the user's own
        # After the revision's own packages, before the inherited ones.
        position = sys.path.index(request.own_packages) + 1 if request.own_packages else 0
        sys.path[position:position] = request.folders
        if request.suite_folder:
            later = [at for at, folder in enumerate(sys.path) if folder in request.after_suite_folder]
            sys.path.insert(min(later, default=len(sys.path)), request.suite_folder)
        os.chdir(request.folder)
        os.environ.update(request.variables)
        # Not where accuracy is checked: a kernel that is wrong only on the call that tunes it must show that.
        if not request.poison:
            os.environ.setdefault("TRITON_CACHE_AUTOTUNING", "1")
        warnings.simplefilter("ignore")
        np.seterr(all="ignore")
        system.steady_allocator()
        if triton_interpreter.is_on() and "torch" in sys.modules:
            triton_interpreter.amend()
        self._tracer = Tracer(request.own_packages, request.watched)
        self.oracles = Oracles(self._backend_class, request, self._tracer)
        # References and generators need no device.
        self.backend = self.oracles.backend(in_numpy=not request.opens_device)
        self.functions = Functions(self.backend, request.kernels, request.in_place)
        if request.core is not None:
            system.pin_process_to(request.core)
        if request.poison:
            system.poison_new_memory()
        started = self.functions.describe()
        started.watched_files = self._tracer.loaded_files() if request.lists_watched_files else None
        return started

    def _describe(self, request: messages.Describe) -> messages.Description:
        backend = self.backend
        imports = [name for name, module in list(sys.modules.items()) if _is_safe_to_preload(name, module)]
        # Kernel libraries often import it, which takes seconds. On a GPU's machine that may touch the driver.
        imports += ["torch._dynamo"] * ("torch._dynamo" in sys.modules and backend.device == "cpu")
        return messages.Description(
            software={"python": sys.version.split()[0], "numpy": np.__version__, **backend.software()},
            accelerator=backend.accelerator(),
            device=backend.device,
            device_id=backend.device_id(),
            interpreter=backend.interpreter(),
            faults=dict(backend.planted_faults),
            dtypes=backend.dtypes,
            gradients=backend.has_gradients,
            lacks={mode: backend.lacks(mode) for mode in request.modes},
            slow_modes=backend.slow_modes,
            script=backend.script(),
            imports=imports + [name for mode in request.modes for name in backend.mode_imports.get(mode, ())],
            gradient_imports=backend.gradient_imports,
            ruled_out=backend.ruled_out(),
        )

    def _make_call(self, request: messages.MakeCall) -> Results:
        function, tracer = self.functions.resolve(request.call), self._tracer if request.traced else None
        return run_call(self.backend, function, request.call, request.tensors, tracer=tracer)

    def _write_call(self, request: messages.WriteCall) -> messages.CallSource:
        function = self.functions.resolve(request.call)
        source = f'in_mode({function.source}, "{request.call.mode}")' if function.is_staged else function.source
        if configuration := request.call.options.get("config"):
            source = f"pinned({configuration!r}, {source})"
        return messages.CallSource([*self.backend.before_imports(), *function.imports], source, function.form)

    @property
    def timed(self) -> TimedCall:
        assert self._timed is not None
        return self._timed

    def _subject(self, request: Any) -> Subject:
        if isinstance(request, messages.MakeCall):
            return CaseSubject(self.backend, self.functions.resolve(request.call), request.call, request.tensors)
        subject: Subject = self._models.subject(request)
        return subject

    def _prepare(self, request: messages.Prepare) -> messages.Calibration | None:
        self._timed = None
        gc.collect(0)
        triton_tuning.share_choices(os.environ["OPGAUGE_TUNING_DIR"])
        self._timed = TimedCall(partial(self._subject, request.subject), request)
        return self._timed.calibrate() if request.clocked else None

    def _open_tests(self, request: messages.OpenTests) -> Any:
        from opgauge_runner.probe.testing.host import PytestHost  # it imports pytest

        self._tests = PytestHost(request, self._tracer)
        return self._tests.collected()

    def _opinfo(self, request: Any) -> Any:
        from opgauge_runner.probe import opinfo  # PyTorch's op database takes seconds to import

        self.backend.keep_float32()
        return opinfo.answer(self.backend, request)

    @cached_property
    def _compilations(self) -> Compilations:
        return Compilations(self._tracer)

    @cached_property
    def _models(self) -> Any:
        from opgauge_runner.probe.models.host import ModelHost  # it imports torch

        self.backend.keep_float32()
        return ModelHost(self.backend, self._tracer, lambda part: wire.send(self.channel, messages.ProbeReply(part)))


def _lacking_package(error: BaseException) -> str | None:
    """One that the probe or a backend's own op wanted, as against one that a kernel imports."""
    if not (isinstance(error, ModuleNotFoundError) and error.name in ("scipy", "ml_dtypes")):
        return None
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    is_ours = all(file.startswith(("<", *loaded.OPGAUGE_FOLDERS)) for file in files)
    return error.name if is_ours else None


def _is_safe_to_preload(name: str, module: object) -> bool:
    """Slow to import, known to start no threads and touch no device, and not the revision's own copy."""
    public = name.count(".") < 2 and "._" not in name
    return (
        public
        and name.partition(".")[0] in ("scipy", "sympy", "mpmath")
        and "-packages" in str(getattr(module, "__file__", ""))
    )
