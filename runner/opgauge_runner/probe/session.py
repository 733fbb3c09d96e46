"""One forked probe: answers the runner's requests until the runner hangs up."""

from __future__ import annotations

import gc
import os
import socket
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from opgauge_runner.probe import devices, modules, system, wire
from opgauge_runner.probe.backends.base import Backend, BadOption, Unsupported
from opgauge_runner.probe.backends.numpy_backend import NumpyBackend
from opgauge_runner.probe.calls import run_call
from opgauge_runner.probe.clock_check import check_clock
from opgauge_runner.probe.functions import Functions, describe_error, load, tuples
from opgauge_runner.probe.oracle import Yardsticks
from opgauge_runner.probe.peak import measure_peak
from opgauge_runner.probe.timed import CaseSubject, Subject, TimedCall
from opgauge_runner.probe.wire import Message, Tensor

Reply = tuple[Message, list[Tensor]]
_ERROR_KEYS = ("exception", "unsupported", "broken", "error")


def serve(channel: socket.socket, backend_class: type[Backend]) -> None:
    session = _Session(backend_class)
    while True:
        try:
            request, tensors = wire.receive(channel)
        except EOFError:
            return
        for reply, outputs in session.answer(request, tensors):
            loaded = modules.newly_loaded()  # a kernel may import only once it is called
            channel.sendall(wire.encode(reply | {"loaded": loaded} if loaded else reply, outputs))


class _Session:
    backend: Backend
    functions: Functions
    timed: TimedCall | None = None

    def __init__(self, backend_class: type[Backend]) -> None:
        self._backend_class = backend_class
        self._yardsticks = Yardsticks(backend_class)

    def answer(self, request: Message, tensors: list[Tensor]) -> Iterator[Reply]:
        if request["do"] != "run":
            yield self._checked(*self._guarded(getattr(self, "_" + request["do"]), request, tensors))
            return
        # One reply for each call, so that the runner knows which one a crash belongs to.
        for call in request["calls"]:
            yield self._checked(*self._guarded(self._run, call, tensors[slice(*call["tensors"])]))

    def _guarded(self, handler: Any, request: Message, tensors: list[Tensor]) -> Reply:
        try:
            reply: Reply = handler(request, tensors)
        except Unsupported as error:
            return {"unsupported": str(error)}, []
        except BadOption as error:
            return {"bad_option": str(error)}, []
        except BaseException as error:  # a kernel may even call sys.exit
            if lacking := _lacking_package(error):
                return {"unsupported": f"it needs {lacking}, which is not installed; see 'requirements'"}, []
            missing = hasattr(self, "backend") and self.backend.means_unsupported(error)
            text = describe_error(error)
            return {"unsupported": text.removeprefix("NotImplementedError: ")} if missing else {"exception": text}, []
        return reply

    def _checked(self, reply: Message, tensors: list[Tensor]) -> Reply:
        """After some errors every later call in the process fails too, and would be blamed for it."""
        parts = [reply, *reply.get("samples", ())]
        errors = [str(part[key]) for part in parts for key in _ERROR_KEYS if key in part]
        is_lost = any(map(devices.is_driver_error, errors))
        if errors and hasattr(self, "backend"):
            try:
                self.backend.check_device()
            except Exception:
                is_lost = True
        return reply | {"device_lost": True} if is_lost else reply, tensors

    def _start(self, request: Message, tensors: list[Tensor]) -> Reply:
        sys.dont_write_bytecode = True  # the folder beside a suite file is the user's own
        # After the revision's own packages, before the inherited ones.
        position = sys.path.index(request["after"]) + 1 if request["after"] else 0
        sys.path[position:position] = request["folders"]
        if request["suite_folder"]:
            later = [at for at, folder in enumerate(sys.path) if folder in request["after_suite_folder"]]
            sys.path.insert(min(later, default=len(sys.path)), request["suite_folder"])
        os.chdir(request["folder"])
        os.environ.update(request["variables"])
        # Not where accuracy is checked: a kernel that is wrong only on the call that tunes it must show that.
        if not request["poison"]:
            os.environ.setdefault("TRITON_CACHE_AUTOTUNING", "1")
        warnings.simplefilter("ignore")
        np.seterr(all="ignore")
        system.steady_allocator()
        # References and generators need no device.
        backend_class = self._backend_class if request["device"] else NumpyBackend
        self.backend = backend_class(request["device"] or "cpu", request["threads"], request["options"])
        self.functions = Functions(self.backend, request["kernels"], request["in_place"])
        if request["core"] is not None:
            system.pin_process_to(request["core"])
        if request["poison"]:
            system.poison_new_memory()
        return {"kernels": self.functions.describe()}, []

    def _describe(self, request: Message, tensors: list[Tensor]) -> Reply:
        backend = self.backend
        software = {"python": sys.version.split()[0], "numpy": np.__version__, **backend.software()}
        imports = [name for name, module in list(sys.modules.items()) if _is_safe_to_preload(name, module)]
        # Kernel libraries often import it, which takes seconds. On a GPU's machine that may touch the driver.
        imports += ["torch._dynamo"] * ("torch._dynamo" in sys.modules and backend.device == "cpu")
        return {
            "software": software,
            "accelerator": backend.accelerator(),
            "device": backend.device,
            "device_id": backend.device_id(),
            "interpreter": backend.interpreter(),
            "faults": dict(backend.planted_faults),
            "dtypes": backend.dtypes,
            "gradients": backend.has_gradients,
            "lacks": {mode: backend.lacks(mode) for mode in request["modes"]},
            "slow_modes": backend.slow_modes,
            "script": backend.script(),
            "imports": imports + [name for mode in request["modes"] for name in backend.mode_imports.get(mode, ())],
            "gradient_imports": backend.gradient_imports,
        }, []

    def _run(self, call: Message, tensors: list[Tensor]) -> Reply:
        return run_call(self.backend, self.functions.resolve(call), call, tensors)

    def _source(self, call: Message, tensors: list[Tensor]) -> Reply:
        function = self.functions.resolve(call)
        source = f'in_mode({function.source}, "{call["mode"]}")' if function.is_staged else function.source
        return {
            "imports": [*self.backend.before_imports(), *function.imports],
            "source": source,
            "form": function.form,
        }, []

    def _prepare(self, call: Message, tensors: list[Tensor]) -> Reply:
        return self._start_timing(partial(CaseSubject, self.backend, self.functions.resolve(call), call, tensors), call)

    def _start_timing(self, make_subject: Callable[[], Subject], request: Message) -> Reply:
        self.timed = None
        gc.collect(0)
        self.timed = TimedCall(make_subject, request)
        return self.timed.calibrate() if request["clocked"] else {}, []

    def _time(self, request: Message, tensors: list[Tensor]) -> Reply:
        assert self.timed is not None
        if request.get("on_wall") is not None:
            self.timed.choose_clock(on_wall=request["on_wall"])
        return {"seconds": self.timed.settled_block(request["calls"], warm=request["warm"], check=request["check"])}, []

    def _replay(self, request: Message, tensors: list[Tensor]) -> Reply:
        assert self.timed is not None
        self.timed.replay(request["calls"], request["seconds"])
        return self.timed.conclude(inspect=False)

    def _conclude(self, request: Message, tensors: list[Tensor]) -> Reply:
        assert self.timed is not None
        return self.timed.conclude(inspect=request["inspect"])

    def _profile(self, request: Message, tensors: list[Tensor]) -> Reply:
        assert self.timed is not None
        return self.timed.profile(request["calls"]), []

    def _admit_sampler(self, request: Message, tensors: list[Tensor]) -> Reply:
        system.allow_tracing_by(request["runner"])
        return {}, []

    def _run_marked(self, request: Message, tensors: list[Tensor]) -> Reply:
        assert self.timed is not None
        self.timed.run_marked(request["label"], request["calls"], request["seconds"])
        return {}, []

    def _check_clock(self, call: Message, tensors: list[Tensor]) -> Reply:
        return check_clock(CaseSubject(self.backend, self.functions.resolve(call), call, tensors)), []

    def _peak(self, request: Message, tensors: list[Tensor]) -> Reply:
        return measure_peak(self.backend, request["dtypes"]), []

    def _opinfo(self, request: Message, tensors: list[Tensor]) -> Reply:
        from opgauge_runner.probe import opinfo  # PyTorch's op database takes seconds to import

        return opinfo.answer(self.backend, request)

    @cached_property
    def _models(self) -> Any:
        from opgauge_runner.probe.models.host import ModelHost  # it imports torch

        return ModelHost(self.backend)

    def _model(self, request: Message, tensors: list[Tensor]) -> Reply:
        reply: Reply = self._models.answer(request, tensors)
        return reply

    def _prepare_model(self, request: Message, tensors: list[Tensor]) -> Reply:
        return self._start_timing(partial(self._models.subject, request), request)

    def _find(self, request: Message, tensors: list[Tensor]) -> Reply:
        return {"origin": load(request["path"])[1]}, []

    def _reference(self, request: Message, tensors: list[Tensor]) -> Reply:
        result = load(request["path"])[0](*(tensor.data.copy() for tensor in tensors), **tuples(request["keywords"]))
        return {}, [_numeric(each) for each in (result if isinstance(result, (tuple, list)) else [result])]

    def _yardstick(self, request: Message, tensors: list[Tensor]) -> Reply:
        return self._yardsticks.answer(request, tensors)

    def _generate(self, request: Message, tensors: list[Tensor]) -> Reply:
        return {}, [_numeric(load(request["path"])[0](np.random.default_rng(request["seed"]), tuple(request["shape"])))]


def _lacking_package(error: BaseException) -> str | None:
    """One that the probe or a backend's own op wanted, as against one that a kernel imports."""
    if not (isinstance(error, ModuleNotFoundError) and error.name in ("scipy", "ml_dtypes")):
        return None
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    is_ours = all(file.startswith(("<", os.path.dirname(__file__))) for file in files)  # noqa: PTH120
    return error.name if is_ours else None


def _is_safe_to_preload(name: str, module: object) -> bool:
    """Slow to import, known to start no threads and touch no device, and not the revision's own copy."""
    public = name.count(".") < 2 and "._" not in name
    return (
        public
        and name.partition(".")[0] in ("scipy", "sympy", "mpmath")
        and "-packages" in str(getattr(module, "__file__", ""))
    )


def _numeric(value: Any) -> Tensor:
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"it returned {type(value).__name__}, not an array of numbers")
    return Tensor(array.dtype.name, array)
