"""The two sides' profiles of a slow case: as one differential flame graph, and as files for speedscope."""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opgauge.evidence import Profile

_TITLES = {"ops": "Ops, by the framework's profiler", "samples": "Python and native functions, sampled"}
_NARROWEST = 0.004
_DEEPEST = 40


class Box(NamedTuple):
    name: str
    depth: int
    left: float  # as a share of the whole width
    width: float
    base: float  # seconds, with all that it calls
    head: float

    @property
    def change(self) -> float:
        """From -1, for what is gone, to 1, for what is new."""
        return (self.head - self.base) / max(self.base, self.head)


class FlameGraph(NamedTuple):
    title: str
    boxes: list[Box]

    @property
    def rows(self) -> int:
        return max(box.depth for box in self.boxes) + 1


@dataclass
class _Node:
    base: float = 0.0
    head: float = 0.0
    size: float = 0.0  # of each stack the larger side, so that what the head no longer does is seen too
    callees: dict[str, "_Node"] = field(default_factory=dict)


def flame_graphs(profiles: Sequence[Profile]) -> Iterator[FlameGraph]:
    for profile in profiles:
        root = _Node()
        for stack in profile.stacks:
            path = [root]
            for frame in stack.frames[:_DEEPEST]:
                path.append(path[-1].callees.setdefault(frame, _Node()))
            for node in path:
                node.base += stack.base
                node.head += stack.head
                node.size += max(stack.base, stack.head)
        if root.size:
            yield FlameGraph(_TITLES[profile.kind], list(_boxes("all", root, 0, 0.0, root.size)))


def _boxes(name: str, node: _Node, depth: int, left: float, whole: float) -> Iterator[Box]:
    yield Box(name, depth, left, node.size / whole, node.base, node.head)
    for callee_name, callee in sorted(node.callees.items(), key=lambda item: item[1].base - item[1].head):
        if callee.size / whole >= _NARROWEST:
            yield from _boxes(callee_name, callee, depth + 1, left, whole)
        left += callee.size / whole


def speedscope_address(case_id: str, profiles: Sequence[Profile], side: Literal["base", "head"]) -> str:
    """A data address, so that a report kept as one file has it too. The weights are those of one call."""
    frames: dict[str, int] = {}
    listed = []
    for profile in profiles:
        stacks = [stack for stack in profile.stacks if getattr(stack, side)]
        weights = [getattr(stack, side) * 1e6 for stack in stacks]
        samples = [[frames.setdefault(name, len(frames)) for name in stack.frames] for stack in stacks]
        about = {"type": "sampled", "name": _TITLES[profile.kind], "unit": "microseconds"}
        listed.append(about | {"startValue": 0, "endValue": sum(weights), "samples": samples, "weights": weights})
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": f"{case_id} on the {side}",
        "exporter": "opgauge",
        "shared": {"frames": [{"name": name} for name in frames]},
        "profiles": listed,
    }
    return "data:application/json;base64," + base64.b64encode(json.dumps(document).encode()).decode()
