"""Every op of the catalogue, by name."""

from opgauge.catalogue import activations, elementwise, layers, linear_algebra, reductions, special, transcendental
from opgauge.catalogue.definition import Op

CATALOGUE: dict[str, Op] = {
    op.name: op
    for group in (elementwise, transcendental, special, activations, reductions, layers, linear_algebra)
    for op in group.OPS
}
