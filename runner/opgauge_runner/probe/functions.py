"""From a call to the function that makes it.

Every call is put together as source text, so that a reproducer shows exactly what was run.
"""

from __future__ import annotations

import dis
import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from opgauge.calls import naming
from opgauge.calls.call import Call, Keywords, Signature, variables
from opgauge_runner.probe import loaded, messages, module_calls, untrusted
from opgauge_runner.probe.backends.base import Backend, KernelRefused, Unsupported

_FRAMEWORKS = ("torch", "numpy", "scipy", "jax", "paddle")
_ARRAY_MODULES = {"TorchBackend": "torch", "JaxBackend": "jax.numpy", "NumpyBackend": "numpy"}


class Function(NamedTuple):
    call: Callable[..., Any]
    imports: list[str]
    source: str
    form: str  # how its result is read: "plain", "out" or "inplace"
    is_staged: bool  # `call` is not the source itself, but what the backend's `in_mode` made of it
    unscored: dict[str, str]  # what cannot be judged, and why


class _Kernel(NamedTuple):
    module: str
    name: str
    facts: messages.KernelFacts
    defaulted: set[str] | None  # its parameters that have a default; None where Python cannot tell them
    takes_any_keyword: bool
    swallows: bool  # any keyword, without a look at it
    has_in_place_twin: bool

    def takes(self, keyword: str) -> bool:
        return self.defaulted is None or self.takes_any_keyword or self.names(keyword)

    def names(self, keyword: str) -> bool:
        return keyword in self.facts.parameters


def describe_error(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    if lines and lines[0].endswith(":"):  # a heading, with a traceback or the cause below it
        lines = [line.strip() for line in lines if "Error: " in line][-1:] or [" ".join(lines[:2])]
    text = f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
    return text.encode(errors="replace").decode()


def place_of(error: BaseException) -> str:
    """The last line of the user's own code that it came through, or else of any package's."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    places += [(str(error.filename), error.lineno)] if isinstance(error, SyntaxError) else []
    own = [each for each in places if loaded.is_own_file(each[0])]
    for file, line in (own or [each for each in places if "-packages" in each[0] and "pytest" not in each[0]])[-1:]:
        return f", at {file.removeprefix(f'{Path.cwd()}/').rpartition('-packages/')[2]}:{line}"
    return ""


def array_module(backend: Backend) -> str:
    for each in type(backend).__mro__:
        if each.__name__ in _ARRAY_MODULES:
            return _ARRAY_MODULES[each.__name__]
    raise TypeError("'baseline' and 'validate' work with torch, jax and numpy")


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


def named_parameters(function: Any) -> dict[str, inspect.Parameter] | None:
    """None where Python cannot tell, as for a compiled extension."""
    try:
        listed = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    return {name: each for name, each in listed.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def _rest_of(function: Any) -> list[str]:
    return [name for name, each in inspect.signature(function).parameters.items() if each.kind is each.VAR_KEYWORD]


def _reads_any_keyword(function: Any) -> bool:
    """A `**kwargs` that the function never looks at swallows a keyword, and does not take it."""
    rest, code = _rest_of(function), getattr(inspect.unwrap(function), "__code__", None)
    if not rest or code is None:
        return bool(rest)
    used = [
        each.argval if isinstance(each.argval, tuple) else (each.argval,)
        for each in dis.get_instructions(code)
        if "LOAD" in each.opname
    ]
    return any(rest[0] in each for each in used)


def _examine(path: str) -> _Kernel:
    function, origin = load(path)
    if not callable(function):
        raise TypeError(f"{path} is not a function")
    module, _, name = path.partition(":")
    listed = named_parameters(function)
    takes_any = listed is not None and _reads_any_keyword(function)
    swallows = listed is not None and bool(_rest_of(function))
    defaults = {own: each.default for own, each in (listed or {}).items() if each.default is not each.empty}
    code = getattr(inspect.unwrap(function), "__code__", None)
    facts = messages.KernelFacts(
        origin,
        tuple(listed or ()),
        listed is None or takes_any or "axis" in listed,
        _is_frameworks(function, module),
        {own: value for own, value in defaults.items() if type(value) in (bool, int, float, str)},
        (code.co_filename, code.co_firstlineno) if code else None,
    )
    return _Kernel(
        module,
        name,
        facts,
        None if listed is None else set(defaults),
        takes_any,
        swallows,
        hasattr(sys.modules[module], name + "_"),
    )


class Functions:
    def __init__(self, backend: Backend, paths: Mapping[str, str], in_place: Sequence[str]) -> None:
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

    def describe(self) -> messages.Started:
        errors = {name: describe_error(error) + place_of(error) for name, error in self._errors.items()}
        return messages.Started({name: each.facts for name, each in self._kernels.items()}, errors)

    def resolve(self, call: Call) -> Function:
        backend = self._backend
        if call.mode not in backend.modes:
            raise Unsupported(f"this framework has no {call.mode} mode")
        backend.begin(replace(call, dtype="float64", operands=()) if "wide" in call.options else call)
        names = variables(len(call.operands))
        unscored: dict[str, str] = {}
        if call.signature:
            imports, body, form, extra = self._kernel_call(call, call.signature, names)
        else:
            imports, body, form, unscored = backend.framework_call(call, names)
            extra = keyword_sources({**call.defaults, **call.keywords})
        source = f"lambda {', '.join([*names, *['out'] * (form == 'out'), *extra])}: {body}"
        key = (source, *imports)
        if key not in self._compiled:
            namespace = {**vars(naming), **vars(module_calls), **vars(untrusted)} if call.signature else {}
            namespace |= backend.helpers
            exec("\n".join(imports), namespace)
            self._compiled[key] = eval(source, namespace)
        plain = self._compiled[key]
        if call.signature and call.signature.module:
            unscored = dict.fromkeys((plain.__defaults__ or ())[-1].absent, "the kernel's module has no such buffer")
        function = backend.in_mode(plain, call.mode)
        return Function(function, imports, source, form, function is not plain, unscored)

    def _kernel_call(self, call: Call, signature: Signature, names: list[str]) -> tuple[list[str], str, str, list[str]]:
        """The imports, the expression and its form, and the parameters that hold its module if it has one."""
        if call.op in self._errors:
            raise self._errors[call.op]
        kernel, extra = self._kernels[call.op], []
        first, dot, rest = kernel.name.partition(".")
        arguments = argument_sources(signature)
        if module := signature.module:
            build, (placed, named) = f"kernel{dot}{rest}", by_place(module.init or {})
            build = (
                f"__import__('copy').deepcopy({build})"
                if module.init is None
                else f"{build}({', '.join([*map(literal, placed), *keyword_sources(named)])})"
            )
            settings = [
                self._backend.device,
                call.dtype,
                module.parameters,
                module.buffers,
                module.resets,
                "wide" in call.options,
                module.in_eval,
                module.constants,
            ]
            extra = [f"module=ModuleCall(lambda: {build}, {', '.join(map(repr, settings))})"]
            state = names[len(names) - len(module.parameters or ()) - len(module.buffers) :]
            arguments += keyword_sources({**call.defaults, **call.keywords})
            body, form = f"module([{', '.join(state)}], {', '.join(arguments)})", "plain"
        else:
            arguments += keyword_sources(_keywords(kernel, call, signature))
            form, suffix, more = self._form(kernel, call)
            first += suffix
            body = f"kernel{dot}{rest}({', '.join([*arguments, *more])})"
        if signature.untrusted and form == "plain" and call.mode == "eager" and not (call.timed or call.gradient):
            inputs, again = ", ".join(names), call.options.get("calls") == "repeated" and not signature.random
            body = f"watched(xp, lambda {inputs}: {body}, [{inputs}], {again})"
        imports = [f"from {kernel.module} import {first} as kernel"]
        if re.search(r"\bxp\b", body):
            imports.append(f"import {array_module(self._backend)} as xp")
        return [*imports, *["import numpy as np"] * ("np." in body)], body, form, extra

    def _form(self, kernel: _Kernel, call: Call) -> tuple[str, str, list[str]]:
        """How its result is read, what ends its name, and its further arguments."""
        if call.form == "out":
            return "out", "", ["out=out"]
        if call.form == "inplace" and kernel.names("inplace"):
            return "inplace", "", ["inplace=True"]
        if call.form == "inplace" and kernel.has_in_place_twin:
            return "inplace", "_", []
        if call.form == "inplace" and kernel.names("out"):
            return "inplace", "", ["out=x"]
        if call.op in self._in_place and not (
            kernel.names("inplace") or kernel.names("out") or kernel.has_in_place_twin
        ):
            if call.gradient:
                raise Unsupported(f"{kernel.name} works in place")
            return "inplace", "", []
        return call.form, "", []


def _keywords(kernel: _Kernel, call: Call, signature: Signature) -> dict[str, Any]:
    """The function's own defaults may differ from those of its oracle, so it is given those too."""
    given = [each.name for each in signature.arguments if not each.by_position]
    for keyword in [*call.keywords, *given, *(name for name in call.defaults if name in signature.listed_keywords)]:
        if not (kernel.takes(keyword) or (keyword in [*given, *signature.listed_keywords] and kernel.swallows)):
            raise KernelRefused(f"{kernel.name} takes no keyword {keyword!r}")
    left = call.options.get("omitted", "").split("+")
    # It may have a way of its own to say that something is off, such as a window of -1.
    left += [
        name
        for name in kernel.defaulted or ()
        if call.defaults.get(name) is None and name != "axis" and name not in signature.listed_keywords
    ]
    passed = [
        name for name in call.defaults if (kernel.names(name) or name in signature.listed_keywords) and name not in left
    ]
    return {**{name: call.defaults[name] for name in passed}, **call.keywords}


def by_place(init: Keywords) -> tuple[tuple[Any, ...], Keywords]:
    """A constructor's arguments. Those named _0, _1 and so on go by position."""
    placed = [name for name in sorted(init) if re.fullmatch(r"_\d", name)]
    return tuple(init[name] for name in placed), {name: each for name, each in init.items() if name not in placed}


def argument_sources(signature: Signature) -> list[str]:
    return [each.source if each.by_position else f"{each.name}={each.source}" for each in signature.arguments]


def literal(value: Any) -> str:
    unbounded = isinstance(value, float) and repr(value) in ("inf", "-inf", "nan")
    return f"float('{value}')" if unbounded else repr(value)


def keyword_sources(keywords: Keywords) -> list[str]:
    return [f"{name}={literal(value)}" for name, value in keywords.items()]
