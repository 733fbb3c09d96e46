"""How a model's layers are named in case ids and in sentences. The model itself is the layer "", as in torch."""

from __future__ import annotations  # probes import this

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opgauge.units import listed

ROOT = ""
Lengths = tuple[tuple[str, int], ...]  # by the axis's name, in alphabetical order

_ID = re.compile(r"([^/]+)/(\w+)/(?:model|layer:(.+?))(/grad)?(?:/at:(\w+=\d{1,6}(?:,\w+=\d{1,6})*)/searched)?")
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class LayerCase(NamedTuple):
    model: str
    dtype: str
    layer: str
    gradient: bool = False
    lengths: Lengths = ()  # that a search gave its inputs

    @property
    def id(self) -> str:
        searched = f"/at:{','.join(f'{axis}={length}' for axis, length in self.lengths)}/searched" * bool(self.lengths)
        part = f"layer:{self.layer}" if self.layer else "model"
        return f"{self.model}/{self.dtype}/{part}{'/grad' * self.gradient}{searched}"

    @classmethod
    def of(cls, case_id: str) -> LayerCase | None:
        if not (match := _ID.fullmatch(case_id)):
            return None
        lengths = tuple((axis, int(length)) for axis, length in re.findall(r"(\w+)=(\d+)", match[5] or ""))
        return cls(match[1], match[2], match[3] or ROOT, bool(match[4]), lengths)


def printable(name: str) -> str:
    """With Python's escapes for what would break a line, a terminal or a case's id."""
    if name.isprintable() and "\\" not in name and "/" not in name:
        return name
    text = "".join(each if each.isprintable() and each != "\\" else ascii(each)[1:-1] for each in name)
    return re.sub(r"/(?=(grad|searched)$)", r"\\x2f", text)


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
