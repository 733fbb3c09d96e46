"""One run of a model, with a stop wherever a tensor passes into or out of a layer."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from opgauge.layer_names import ROOT, printable
from opgauge_runner.probe.model_messages import LayerResult
from opgauge_runner.probe.models.containers import map_tensors, on_host, same_values, write_into
from opgauge_runner.probe.models.loading import Model

_known_positions: WeakKeyDictionary[torch.nn.Module, dict[str, int]] = WeakKeyDictionary()


class Slot(NamedTuple):
    """One tensor at the edge of one call of a layer."""

    layer: str
    call: int
    caller: str  # the nearest layer around this call; the root is its own
    edge: str  # "input", "output", or "changed input" for what the call wrote to its arguments
    path: str
    held: bool  # by an object such as a key-value cache

    @property
    def key(self) -> str:
        return f"{self.layer}#{self.call} {self.edge} {self.path or 0}"  # a version may wrap its one output

    @property
    def is_given(self) -> bool:
        """One of the model's own inputs, which no layer computed."""
        return self.layer == ROOT and self.edge == "input"

    def owner(self, *, gradient: bool = False) -> str:
        """The layer whose own code computed the tensor, or its gradient."""
        return self.layer if (self.edge == "input") == gradient else self.caller

    def result(self, label: str, *, gradient: bool = False) -> LayerResult:
        name = f"grad {label}" if gradient else label
        if (self.edge == "input") == gradient:
            return LayerResult(self.layer, name, gradient)
        return LayerResult(self.caller, f"{name} of {self.layer.removeprefix(self.caller + '.')}", gradient, self.layer)

    def label(self, module: torch.nn.Module) -> str:
        """As a kernel's results are named: `out`, `out[1]`, or an argument's name."""
        first, *rest = self.path.split(".")
        if self.edge == "output":
            first, rest = "out", [first, *rest] if self.path else []
        elif first.isdecimal():
            first = {str(at): name for name, at in _positions(module).items()}.get(first, f"args[{first}]")
        return printable(first + "".join(f"[{each}]" for each in rest))


class _Handed(NamedTuple):
    original: torch.Tensor
    given: torch.Tensor
    before: torch.Tensor  # a kernel that bypasses the dispatcher writes without raising the tensor's version
    version: int


@dataclass
class LayerVisit:
    layer: str
    index: int
    caller: str
    handed: dict[str, _Handed] = field(default_factory=dict)
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def slot(self, edge: str, path: str, held: bool = False) -> Slot:
        return Slot(self.layer, self.index, self.caller, edge, path, held)


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def hookable_modules(root: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """All below the root. TorchScript takes no hooks, so a scripted module counts as its parent's own code."""
    modules = ((printable(name), each) for name, each in root.named_modules() if name)
    return ((name, each) for name, each in modules if not isinstance(each, torch.jit.ScriptModule))


def untraced(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps `torch.compile` out of a hook, without importing the compiler for a model that never uses it."""
    return torch.compiler.disable(hook) if "torch._dynamo" in sys.modules else hook  # type: ignore[no-untyped-call]


class Pass:
    """Subclasses say, in `cross`, what happens to each tensor."""

    def __init__(self, model: Model, layers: Collection[str] | None, reached: Callable[[str], None]) -> None:
        """`reached` is told whose code runs next, so that an exception or a crash has a layer to its name."""
        self.model, self.reached = model, reached
        self.calls: Counter[str] = Counter()
        self._layers = None if layers is None else set(layers)
        self._stack: list[LayerVisit] = []
        self._held: dict[int, tuple[torch.Tensor, int]] = {}

    def cross(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        """Gives what the run goes on with. A held tensor is changed in place, if at all."""
        raise NotImplementedError

    def entered(self, visit: LayerVisit, module: torch.nn.Module) -> None:
        pass

    def aliased(self, slot: Slot) -> None:
        """This slot holds a tensor that an earlier slot of the same edge held."""

    def wrote(self, slot: Slot) -> None:
        """The layer changed this input in place."""

    def is_fresh(self, tensor: torch.Tensor) -> bool:
        """A cache passes every layer, and only the one that wrote an entry answers for it."""
        known = self._held.get(id(tensor))
        self._held[id(tensor)] = tensor, _version(tensor)
        return known is None or known[1] != _version(tensor)

    def forward(self) -> Any:
        root = self.model.module
        with contextlib.ExitStack() as hooks:
            for name, module in hookable_modules(root):
                if self._layers is None or name in self._layers:
                    # Outermost, so that the model's own hooks count as the module's code.
                    enter, leave = untraced(partial(self._enter, name)), untraced(partial(self._leave, name))
                    hooks.enter_context(module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(leave, with_kwargs=True))
            args, keywords = self._enter(ROOT, root, self.model.args, dict(self.model.keywords))
            return self._leave(ROOT, root, args, keywords, root(*args, **keywords))

    def _enter(self, name: str, module: torch.nn.Module, args: Any, keywords: Any) -> tuple[Any, Any]:
        call = LayerVisit(name, self.calls[name], self._stack[-1].layer if self._stack else ROOT)
        self.calls[name] += 1
        crossed: dict[int, _Handed] = {}

        def visit(path: str, tensor: torch.Tensor, held: bool) -> torch.Tensor:
            slot = call.slot("input", path, held)
            if held:
                return self.cross(slot, tensor)
            if id(tensor) in crossed:
                self.aliased(slot)
            else:
                given = self.cross(slot, tensor)
                crossed[id(tensor)] = _Handed(tensor, given, on_host(given), _version(given))
            call.handed[path] = crossed[id(tensor)]
            return crossed[id(tensor)].given

        args, keywords = _map_arguments(module, args, keywords, visit)
        self._stack.append(call)
        self.entered(call, module)
        self.reached(name)
        return args, keywords

    def _leave(self, name: str, module: torch.nn.Module, args: Any, keywords: Any, result: Any) -> Any:
        while True:
            call = self._stack.pop()
            call.cleanup.close()
            if call.layer == name:  # or a child raised, and this layer caught it
                break
        crossed: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def visit(edge: str, path: str, tensor: torch.Tensor, held: bool) -> torch.Tensor:
            slot = call.slot(edge, path, held)
            if held:
                return self.cross(slot, tensor)
            if id(tensor) not in crossed:
                new = self.cross(slot, tensor)
                crossed[id(tensor)] = crossed[id(new)] = tensor, new
            return crossed[id(tensor)][1]

        def visit_argument(path: str, tensor: torch.Tensor, held: bool) -> torch.Tensor:
            handed = call.handed.get(path)
            # A list or dict of the caller's gets its own tensors back.
            return handed.original if handed and handed.given is tensor else visit("changed input", path, tensor, held)

        result = map_tensors(result, partial(visit, "output"))
        for path, handed in {id(each): (path, each) for path, each in reversed(call.handed.items())}.values():
            unseen = _version(handed.given) == handed.version
            if unseen and same_values(handed.given, handed.before):
                continue
            self.wrote(call.slot("input", path))
            new = visit("changed input", path, handed.given, False)
            # The caller may count on the write, or be harmed by it.
            if new is not handed.original and name != ROOT and new.shape == handed.original.shape:
                write_into(*((handed.original.data, new.detach()) if unseen else (handed.original, new)))
        _map_arguments(module, args, keywords, visit_argument)
        self.reached(call.caller)
        return result


def _map_arguments(module: torch.nn.Module, args: Any, keywords: Any, visit: Any) -> tuple[Any, Any]:
    """An argument's path is its position, also where it is passed by name."""
    order = _positions(module) if keywords else {}
    args = tuple(map_tensors(value, visit, str(index)) for index, value in enumerate(args))
    named = sorted(keywords, key=lambda name: order.get(name, len(order)))
    mapped = {name: map_tensors(keywords[name], visit, str(order.get(name, name))) for name in named}
    return args, {name: mapped[name] for name in keywords}


def _positions(module: torch.nn.Module) -> dict[str, int]:
    if module not in _known_positions:
        _known_positions[module] = _positions_in(module.forward)
    return _known_positions[module]


def _positions_in(function: Any) -> dict[str, int]:
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {each.name: index for index, each in enumerate(listed) if each.kind is each.POSITIONAL_OR_KEYWORD}
