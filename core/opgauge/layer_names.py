"""How a model's layers are named in case ids and in sentences. The model itself is the layer "", as in torch."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opgauge.units import listed

ROOT = ""
_ID = re.compile(r"([^/]+)/(\w+)/(?:model|layer:(.+?))(/grad)?")
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class LayerCase(NamedTuple):
    model: str
    dtype: str
    layer: str
    gradient: bool = False

    @property
    def id(self) -> str:
        return f"{self.model}/{self.dtype}/{f'layer:{self.layer}' if self.layer else 'model'}{'/grad' * self.gradient}"

    @classmethod
    def of(cls, case_id: str) -> "LayerCase | None":
        match = _ID.fullmatch(case_id)
        return cls(match[1], match[2], match[3] or ROOT, bool(match[4])) if match else None


def is_of_a_model(case_id: str) -> bool:
    """Cheap enough for every line of a run: other ids have more parts."""
    return case_id.count("/") == 2 and (case_id.endswith("/timed") or LayerCase.of(case_id) is not None)


def ancestors(layer: str) -> Iterator[str]:
    """The layer itself first, and the model last."""
    while layer:
        yield layer
        layer = layer.rpartition(".")[0]
    yield ROOT


def layer_label(layer: str) -> str:
    return layer or "the model's own code"


def layer_pattern(layer: str) -> str:
    """With * for each number, so that it stands for the same layer of all blocks."""
    return _INDEX.sub("*", layer)


def layers_in_words(layers: Iterable[str]) -> str:
    """The same layer of many blocks is named once: "blocks.*.mlp (24 layers)"."""
    groups: dict[str, list[str]] = defaultdict(list)
    for layer in dict.fromkeys(layers):
        groups[layer_pattern(layer)].append(layer)
    words = [
        [f"{pattern} ({len(members)} layers)"] if len(members) > 2 else map(layer_label, members)
        for pattern, members in groups.items()
    ]
    return listed(word for each in words for word in each)
