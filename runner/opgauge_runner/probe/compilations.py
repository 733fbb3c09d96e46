"""How often a call has torch.compile, jax.jit or Triton compile."""

from __future__ import annotations

import sys
from contextlib import ExitStack

from opgauge_runner.probe.timed import Subject
from opgauge_runner.probe.tracing import Tracer
from opgauge_runner.probe.untrusted import arrays_of

_JAX_COMPILES = "/jax/core/compile/backend_compile_duration"


class Compilations:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._by_jax = tracer, 0
        # A launch with new compile-time arguments is a compilation, also where an interpreter stands in for the device.
        self._launches: set[str] = set()
        if jax := sys.modules.get("jax"):
            jax.monitoring.register_event_duration_secs_listener(self._on_jax_event)

    def _on_jax_event(self, event: str, seconds: float, **details: object) -> None:
        self._by_jax += event == _JAX_COMPILES

    def during(self, subject: Subject) -> list[str]:
        """What compiled in one call."""
        by_torch, by_jax = _graphs(), self._by_jax
        with ExitStack() as stack:
            self._tracer.watch_triton(stack)
            subject.backend.finish(arrays_of(subject.start()()))
        launches = [each for each in self._tracer.take().launches if each not in self._launches]
        self._launches.update(launches)
        found = ["torch.compile"] * (_graphs() > by_torch) + ["jax.jit"] * (self._by_jax > by_jax)
        return found + ["Triton's {1}, for {2}".format(*each.rsplit(":", 2)) for each in launches]


def _graphs() -> int:
    utils = sys.modules.get("torch._dynamo.utils")
    return int(utils.counters["stats"]["unique_graphs"]) if utils else 0
