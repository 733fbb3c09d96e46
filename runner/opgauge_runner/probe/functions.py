"""From a case to the function that it calls.

Every call is put together as source text, so that a reproducer shows exactly what was run.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from opgauge_runner.probe import signatures, untrusted
from opgauge_runner.probe.backends.base import Backend, Unsupported, input_names
from opgauge_runner.probe.wire import Message

_FRAMEWORKS = ("torch", "numpy", "scipy", "jax", "paddle")
_ARRAY_MODULES = {"TorchBackend": "torch", "JaxBackend": "jax.numpy", "NumpyBackend": "numpy"}
# A random op is judged from this many calls, each cut down to about this many elements of each output.
SEEDS, _MOST_SAMPLED = 65, 2**15


class Function(NamedTuple):
    call: Callable[..., Any]
    imports: list[str]
    source: str
    form: str  # how its result is read: "plain", "out" or "inplace"
    is_kernel: bool
    is_staged: bool  # `call` is not the source itself, but what the backend's `in_mode` made of it
    unscored: dict[str, str]  # what the framework defines otherwise, and why


class _Kernel(NamedTuple):
    module: str
    name: str
    origin: str | None
    parameters: dict[str, bool] | None  # name: whether it is required; None where Python cannot tell
    takes_any_keyword: bool
    has_in_place_twin: bool
    is_frameworks: bool  # the framework's own op, under whatever name
    defaults: dict[str, Any] = {}  # those that are a number or a text

    def takes(self, keyword: str) -> bool:
        return self.parameters is None or self.takes_any_keyword or keyword in self.parameters

    def names(self, keyword: str) -> bool:
        return keyword in (self.parameters or ())


def describe_error(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    if lines and lines[0].endswith(":"):  # a heading, with a traceback or the cause below it
        lines = [line.strip() for line in lines if "Error: " in line][-1:] or [" ".join(lines[:2])]
    text = f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
    return text.encode(errors="replace").decode()


def array_module(backend: Backend) -> str:
    for each in type(backend).__mro__:
        if each.__name__ in _ARRAY_MODULES:
            return _ARRAY_MODULES[each.__name__]
    raise TypeError("'baseline' and 'validate' work with torch, jax and numpy")


def tuples(keywords: dict[str, Any]) -> dict[str, Any]:
    """JSON turned them into lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in keywords.items()}


def load(path: str) -> tuple[Any, str | None]:
    """The object that `module:name` names, and the file of the module."""
    module_name, _, name = path.partition(":")
    module = importlib.import_module(module_name)
    return reduce(getattr, name.split("."), module), getattr(module, "__file__", None)


def _is_frameworks(function: Any, module: str) -> bool:
    # A class's `apply` or a module's instance is defined by the framework, and runs the user's code.
    is_users = inspect.isclass(getattr(function, "__self__", None)) or not hasattr(function, "__name__")
    home = "numpy" if type(function).__name__ == "ufunc" else getattr(function, "__module__", None) or ""
    return any(each.partition(".")[0] in _FRAMEWORKS for each in (module, "" if is_users else home))


def _examine(path: str) -> _Kernel:
    function, origin = load(path)
    if not callable(function):
        raise TypeError(f"{path} is not a function")
    module, _, name = path.partition(":")
    twin = hasattr(sys.modules[module], name + "_")
    own = _is_frameworks(function, module)
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return _Kernel(module, name, origin, None, False, twin, own)
    named = [each for each in listed if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    parameters = {each.name: each.default is each.empty for each in named}
    defaults = {each.name: each.default for each in named if type(each.default) in (bool, int, float, str)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in listed)
    return _Kernel(module, name, origin, parameters, takes_any, twin, own, defaults)


class Functions:
    def __init__(self, backend: Backend, paths: dict[str, str], in_place: list[str]) -> None:
        self._backend = backend
        self._in_place = in_place
        self._kernels: dict[str, _Kernel] = {}
        self._errors: dict[str, BaseException] = {}
        self._compiled: dict[tuple[str, ...], Callable[..., Any]] = {}
        for name, path in paths.items():
            try:
                self._kernels[name] = _examine(path)
            except BaseException as error:  # also sys.exit, and pytest's skip in a module of tests
                self._errors[name] = error

    def describe(self) -> Message:
        found = {
            name: {
                "origin": each.origin,
                "axis": each.takes("axis"),
                "is_frameworks": each.is_frameworks,
                "defaults": each.defaults,
            }
            for name, each in self._kernels.items()
        }
        return found | {name: {"error": describe_error(error)} for name, error in self._errors.items()}

    def resolve(self, call: Message) -> Function:
        if call["mode"] not in self._backend.modes:
            raise Unsupported(f"this framework has no {call['mode']} mode")
        self._backend.begin(call)
        names = input_names(len(call["operands"]))
        is_kernel = call["op"] in self._kernels or call["op"] in self._errors
        unscored: dict[str, str] = {}
        extra: list[str] = []
        keywords: dict[str, Any] = {}
        if is_kernel and call.get("signature"):
            imports, body, form, extra = self._real_call(call, names)
        elif is_kernel:
            imports, body, form = self._kernel_call(call, names)
        else:
            imports, body, form, unscored = self._backend.framework_call(call, names)
            keywords = tuples(call["defaults"] | call["keywords"])
        parameters = [*names, *(["out"] if form == "out" else []), *(_assigned(*item) for item in keywords.items())]
        source = f"lambda {', '.join(parameters + extra)}: {body}"
        key = (source, *imports)
        if key not in self._compiled:
            namespace = {
                **(vars(signatures) | vars(untrusted) if call.get("signature") else {}),
                **self._backend.helpers,
            }
            exec("\n".join(imports), namespace)
            self._compiled[key] = eval(source, namespace)
        if call.get("signature") and call["signature"]["random"]:
            signatures.seed(0)
        function = self._backend.in_mode(self._compiled[key], call["mode"])
        return Function(function, imports, source, form, is_kernel, function is not self._compiled[key], unscored)

    def _kernel(self, name: str) -> _Kernel:
        if name in self._errors:
            raise self._errors[name]
        return self._kernels[name]

    def _real_call(self, call: Message, names: list[str]) -> tuple[list[str], str, str, list[str]]:
        """Of a kernel with a signature of its own. Last come the parameters that hold its module, if it has one."""
        signature, extra = call["signature"], []
        state = [*(signature["parameters"] or ()), *signature["buffers"]]
        arguments = [signature["arguments"]] if signature["arguments"] else []
        if signature["is_module"]:
            kernel, form = self._kernel(call["op"]), "plain"
            first, dot, rest = kernel.name.partition(".")
            imports, build = [f"from {kernel.module} import {first} as kernel"], f"kernel{dot}{rest}"
            if signature["init"] is None:
                build = f"__import__('copy').deepcopy({build})"
            else:
                build += f"({', '.join(keyword_sources(signature['init']))})"
            settings = [self._backend.device, call["dtype"], *(signature[key] for key in ("parameters", "buffers"))]
            settings += [signature["resets"], call.get("wide", False)]
            extra = [f"module=Module(lambda: {build}, {', '.join(map(repr, settings))})"]
            arguments += keyword_sources(call["defaults"] | call["keywords"])
            body = f"module([{', '.join(names[len(names) - len(state) :])}], {', '.join(arguments)})"
        else:
            imports, body, form = self._kernel_call(call, arguments)
        if form == "plain":
            settings = [signature["labels"], True] if signature["outlined"] else [signature["labels"]]
            like = f", like={names[0]}" if names and array_module(self._backend) == "numpy" else ""
            body = f"flatten(xp, {body}, {', '.join(map(repr, settings))}{like})"
        if (
            signature["untrusted"]
            and form == "plain"
            and call["mode"] == "eager"
            and not (call["timed"] or call["gradient"])
        ):
            inputs, again = ", ".join(names), call["options"].get("calls") == "repeated"
            body = f"watched(xp, lambda {inputs}: {body}, [{inputs}], {again})"
        if signature["random"] and not call["timed"]:
            body = f"repeated(xp, lambda: {body}, {SEEDS}, {_MOST_SAMPLED})"
        return [*imports, f"import {array_module(self._backend)} as xp"], body, form, extra

    def _kernel_call(self, call: Message, names: list[str]) -> tuple[list[str], str, str]:
        kernel, form = self._kernel(call["op"]), call["form"]
        for keyword in call["keywords"]:
            # One that was written before the op had the keyword may swallow it in its **kwargs.
            swallows = keyword in call["features"] and kernel.parameters and not kernel.names(keyword)
            if swallows or not kernel.takes(keyword):
                raise Unsupported(f"{kernel.name} takes no keyword {keyword!r}")
        # The function's own defaults may differ from those of the reference.
        passed = {name: value for name, value in call["defaults"].items() if kernel.names(name) or call["own_op"]}
        # It may also have a way of its own to say that a feature is off.
        off = [name for name in call["features"] if passed.get(name) is None or passed[name] is False]
        off += call["options"].get("omitted", "").split("+")
        passed = {name: value for name, value in passed.items() if name not in off}
        arguments = [*names, *keyword_sources(passed | call["keywords"])]
        first, dot, rest = kernel.name.partition(".")
        switchable = kernel.names("inplace") or kernel.names("out") or kernel.has_in_place_twin
        if form == "out":
            arguments.append("out=out")
        elif form == "inplace" and kernel.names("inplace"):
            arguments.append("inplace=True")
        elif form == "inplace" and kernel.has_in_place_twin:
            first += "_"
        elif form == "inplace" and kernel.names("out"):
            arguments.append("out=x")
        elif call["op"] in self._in_place and not switchable:
            if call["gradient"]:
                raise Unsupported(f"{kernel.name} works in place")
            form = "inplace"
        return [f"from {kernel.module} import {first} as kernel"], f"kernel{dot}{rest}({', '.join(arguments)})", form


def literal(value: Any) -> str:
    unbounded = isinstance(value, float) and repr(value) in ("inf", "-inf", "nan")
    return f"float('{value}')" if unbounded else repr(value)


def keyword_sources(keywords: dict[str, Any]) -> list[str]:
    return [_assigned(*item) for item in tuples(keywords).items()]


def _assigned(name: str, value: Any) -> str:
    return f"{name}={literal(value)}"
