"""torch.compile for one case after another, and noticing where it hands work back to eager mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

# What the first compilation in each process would import.
COMPILER_IMPORTS = ("opgauge_runner.probe.backends.torch_inductor_start",)
_MOST_RECOMPILATIONS = 4096


def lift_recompile_limit() -> None:
    """After eight shapes of one function, torch would go back to eager without a word."""
    config: Any = torch._dynamo.config
    config.cache_size_limit = config.accumulated_cache_size_limit = _MOST_RECOMPILATIONS


class Compiler:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = {"dynamic": False, **settings}
        self._latest: tuple[Callable[..., Any], object, Callable[..., Any]] | None = None

    def compiled(self, function: Callable[..., Any], signature: object) -> Callable[..., Any]:
        """Cases in a row that differ only in their values share a `signature`, and one compilation."""
        if signature is None or self._latest is None or self._latest[:2] != (function, signature):
            from torch._dynamo.utils import counters
            from torch._inductor import metrics

            torch.compiler.reset()
            counters.clear()
            metrics.reset()
            lift_recompile_limit()
            self._latest = function, signature, torch.compile(function, **self.settings)
        return self._latest[2]

    def fallback(self, function: Callable[..., Any]) -> str | None:
        if self._latest is None or function is not self._latest[2]:
            return None
        from torch._dynamo.utils import counters
        from torch._inductor import metrics

        cause = next((f": {reason.strip().splitlines()[0]}" for reason in counters["graph_break"]), "")
        if not counters["stats"]["calls_captured"]:
            return f"nothing was compiled, so it ran eagerly{cause}"
        if cause:
            return f"part of it ran eagerly, after a graph break{cause}"
        if self.settings["backend"] == "inductor" and not metrics.generated_kernel_count:
            return "Inductor generated no kernel, so eager mode's ran"
        return None
