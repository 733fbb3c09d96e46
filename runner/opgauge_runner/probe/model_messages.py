"""What the runner asks about a model. After LoadModel, each request is about the model that it loaded.

Ahead of its answer, a request may be replied to with any number of Computed and Trace.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Optional

from opgauge.calls.results import Tensor
from opgauge.layer_names import Lengths
from opgauge_runner.probe.messages import Request
from opgauge_runner.probe.wire import sendable


@sendable
class ModelVariant(NamedTuple):
    dtype: str | None  # none for the model's own
    seed: int
    noisy: tuple[str, ...] = ()  # the constant parameters that get noise
    lengths: Lengths = ()  # of the axes of its inputs that are moved


@sendable
class Weight(NamedTuple):
    fingerprint: str
    size: int
    kind: str = ""  # the same for the same weight of each block
    takes_noise: bool = False


@sendable
class InputAxis(NamedTuple):
    position: int  # in the first input
    least: int
    can_grow: bool
    obstacle: str  # why it must stay as it is, if it must


@sendable
@dataclass
class LoadedModel:
    origin: str | None
    watched_files: list[str]  # those that are loaded now
    depends_on_seed: bool
    was_converted: bool  # from another dtype
    weights: dict[str, Weight]
    constants: dict[str, Weight]  # each float tensor of its modules that has one value throughout
    shape: tuple[int, ...]  # of its first input, as its function gives that
    axes: dict[str, InputAxis]


@sendable
@dataclass
class LoadModel(Request[Optional[LoadedModel]]):
    """None where the function gives the model that it gave before, so that a fresh process is needed."""

    path: str
    variant: ModelVariant
    wide: bool  # in float64 on the CPU, with its weights and inputs rounded to the dtype
    trail: str  # the file in which to name the layer whose code runs


@sendable
class Edge(NamedTuple):
    """One tensor that a layer took or gave while the model ran by itself."""

    kind: str
    shape: tuple[int, ...]
    dtype: str
    sample: Tensor


@sendable
@dataclass
class SurveyedLayer:
    callers: list[str]
    slots: dict[str, Edge]
    aliases: list[str]
    writes: list[str]  # the inputs that it changes in place
    calls: int = 0
    differentiable: bool = False

    def edges(self, kind: str) -> dict[str, Edge]:
        return {key: edge for key, edge in self.slots.items() if edge.kind == kind}


@sendable
@dataclass
class ModelSurvey:
    layers: dict[str, SurveyedLayer]  # in order of their first calls
    chance: tuple[str, str] | None = None  # the layer that is not deterministic, and why
    is_same_with_gradients: bool = False  # to the bit
    is_compiled: bool = False  # in part, so that no trace shows which lines ran
    fallbacks: Sequence[str] = ()


@sendable
@dataclass
class SurveyModel(Request[ModelSurvey]):
    gradients: bool


@sendable
class TapedPass(NamedTuple):
    tape: str
    hooked: Sequence[str]  # other modules count as the own code of whichever layer calls them
    judged: Sequence[str]  # among those; the rest are hooked because a judged layer calls them
    gradients: bool


@sendable
@dataclass
class RecordModel(Request[None]):
    taped: TapedPass
    seed: int  # of the gradient of its outputs
    unwatched: Sequence[str]  # the weights whose gradients are left out


@sendable
class LayerResult(NamedTuple):
    """One of the tensors that a layer's own code computes."""

    layer: str
    name: str
    gradient: bool
    child: str | None = None  # the layer that it is handed to
    is_of_a_weight: bool = False


FREE_OUTPUT = LayerResult("", "out with no layer's result replaced", gradient=False)


@sendable
class Computed(NamedTuple):
    result: LayerResult
    key: str  # of the right values on the tape
    tensor: Tensor | None  # none for a gradient that never came


@sendable
@dataclass
class ReplayModel(Request[list[LayerResult]]):
    """Sends each result as it is computed. The answer is those that cannot be held to the oracle's after all."""

    taped: TapedPass
    values: bool  # are sent too, and not only gradients
    narrowest: Mapping[str, str]  # the slots whose dtype differs between the sides. All get the same rounding there
    eps: float  # to which a wide model rounds each op


@sendable
@dataclass
class SampleOutputs(Request[list[Tensor]]):
    pass


@sendable
@dataclass
class TimeLayers(Request[dict[str, float]]):
    layers: Sequence[str]


@sendable
@dataclass
class ModelToTime:
    """A subject for Prepare."""

    path: str
    variant: ModelVariant
    gradients: bool


@sendable
class OpCall(NamedTuple):
    op: str
    is_view: bool
    arguments: dict[str, Any]  # by the names in the op's schema; a tensor is its shape, dtype and strides
    calls: int
    seconds: float


@sendable
@dataclass
class ListOpCalls(Request[list[OpCall]]):
    pass


@sendable
class LayerInput(NamedTuple):
    values: Tensor
    dtype: str
    order: list[int] | None  # of its axes in memory


@sendable
@dataclass
class CallLayer(Request[dict[str, Tensor]]):
    layer: str
    arguments: str  # as source, in which the tensors are x[0], x[1] and so on
    inputs: Sequence[LayerInput]
    left_out: Sequence[str]  # the classes of the arguments that are passed as None
    kind: str  # what is looked at: "outputs", "gradients", or the "inputs" afterwards


@sendable
@dataclass
class ListLayerCalls(Request[tuple[list[CallLayer], dict[str, Tensor]]]):
    """The first few, and the layer's weights: all unless they are many, and then those that got noise."""

    layer: str
    kind: str


REQUESTS = (LoadModel, SurveyModel, RecordModel, ReplayModel, SampleOutputs, TimeLayers, ListOpCalls, CallLayer,
                ListLayerCalls)  # fmt: skip
