"""The calls that a test makes to a kernel, as examples."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from opgauge_runner.probe import messages
from opgauge_runner.probe.backends.base import Broken
from opgauge_runner.probe.examples import example_of
from opgauge_runner.probe.functions import load
from opgauge_runner.probe.testing.fitting import fitted_call, fitted_init, signature_of
from opgauge_runner.probe.testing.spying import Arguments, Callee, Enough, is_same, spying


class CallCatcher:
    def __init__(self, wanted: messages.WantedCalls) -> None:
        self._wanted, self._kernel = wanted, load(wanted.kernel)[0]
        self._plain = load(wanted.plain or wanted.kernel)[0]
        self.examples: list[messages.Example] = []
        self.obstacle = ""  # why a call is no example

    def watching(self, item: Any) -> AbstractContextManager[None]:
        return spying(item, self._observe, self._wanted.kernel)

    def _observe(self, callee: Callee, given: Arguments, call: Callable[[], Any]) -> Any:
        if is_same(callee.function, self._kernel) or callee.module is self._kernel:
            try:
                self.examples.append(self._example(callee, given))
            except Broken as error:
                self.obstacle = str(error)
            if len(self.examples) == self._wanted.most:
                raise Enough
        return call()

    def _example(self, callee: Callee, given: Arguments) -> messages.Example:
        plain, is_built = self._plain, inspect.isclass(self._kernel)
        is_module = callee.module is not None and hasattr(plain, "forward")
        plain = type(plain) if is_module and not inspect.isclass(plain) else plain
        fitted = fitted_call(callee if is_module else callee._replace(module=None), plain, given)
        init = fitted_init(callee, plain) if is_built else None
        if fitted is None or (is_built and init is None):
            raise Broken(f"{'calls' if fitted is None else 'builds'} it with arguments that {self._wanted.plain} lacks")
        signature = signature_of(plain, "forward" if is_module else None)
        names = (
            [each.name for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL]
            if signature
            else []
        )
        example = example_of(*fitted, names)
        example.init = init
        return example
