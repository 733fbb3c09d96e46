"""A repository's own references and generators, run in a probe of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opgauge.catalogue.definition import Reference
from opgauge.dtypes import Array, Shape
from opgauge.errors import OpgaugeError
from opgauge_runner.cache import key_of
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.processes import Probe, ProbeLost
from opgauge_runner.probe_client.side import START_SECONDS, Side


def defining_side(sides: Sequence[Side], kernel: str) -> Side:
    return next(side for side in sides if kernel in side.prepared.suite.kernels)


class ProbedCode:
    """A kernel's functions come from the first of `sides` whose suite has that kernel."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._sides = sides
        self._probes: dict[Side, Probe] = {}
        self._hung: dict[str, OpgaugeError] = {}

    def reference(self, kernel: str, path: str) -> tuple[Reference, str]:
        side, origin = self._find(kernel, path)

        def call(*arrays: Array, **keywords: Any) -> tuple[Array, ...]:
            tensors = [Tensor(array.dtype.name, array) for array in map(np.asarray, arrays)]
            return self._ask(side, {"do": "reference", "path": path, "keywords": keywords}, tensors)

        # Files beside the suite belong to no revision, so their text is part of the key.
        beside = side.prepared.beside_suite
        files = (
            sorted(Path(origin).parent.glob("*.py"))
            if origin and beside and Path(origin).is_relative_to(beside)
            else []
        )
        return call, key_of(side.prepared.key, path, [file.read_bytes() for file in files])

    def generator(self, kernel: str, path: str) -> Reference:
        side, _ = self._find(kernel, path)

        def call(seed: int, shape: Shape) -> Array:
            (array,) = self._ask(side, {"do": "generate", "path": path, "seed": seed, "shape": shape})
            if array.shape != shape:
                raise OpgaugeError(f"the generator {path} was asked for the shape {shape} and gave {array.shape}")
            return array

        return call

    def close(self) -> None:
        while self._probes:
            self._probes.popitem()[1].close()

    def _find(self, kernel: str, path: str) -> tuple[Side, str | None]:
        side = defining_side(self._sides, kernel)
        reply, _ = self._exchange(side, {"do": "find", "path": path})
        if "origin" not in reply:
            raise OpgaugeError(f"cannot import {path}: {next(iter(reply.values()))}")
        side.check_origin(path, reply["origin"])
        return side, reply["origin"]

    def _ask(self, side: Side, request: Message, tensors: Sequence[Tensor] = ()) -> tuple[Array, ...]:
        reply, outputs = self._exchange(side, request, tensors)
        if reply:
            raise OpgaugeError(f"{request['path']} raised {next(iter(reply.values()))}")
        return tuple(output.data for output in outputs)

    def _exchange(self, side: Side, request: Message, tensors: Sequence[Tensor] = ()) -> tuple[Message, list[Tensor]]:
        if request["path"] in self._hung:
            raise self._hung[request["path"]]
        if side not in self._probes or not self._probes[side].alive:
            self._probes[side] = side.open(bare=True)
        try:
            return self._probes[side].ask(request, tensors, timeout=START_SECONDS)
        except ProbeLost as lost:
            del self._probes[side]
            error = OpgaugeError(f"{request['path']} did not return: {lost}")
            if lost.fault == "timeout":  # each of its cases would wait as long again
                self._hung[request["path"]] = error
            raise error from None
