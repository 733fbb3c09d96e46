"""Every op of the catalogue, by name."""

from opgauge.catalogue import (
    activations,
    attention,
    elementwise,
    experts,
    layers,
    linear_algebra,
    losses,
    quantisation,
    reductions,
    special,
    transcendental,
)
from opgauge.catalogue.definition import Definition

_GROUPS = (
    elementwise, transcendental, special, activations, reductions, layers, attention, losses, experts, quantisation,
    linear_algebra,
)  # fmt: skip
CATALOGUE: dict[str, Definition] = {op.name: op for group in _GROUPS for op in group.OPS}
