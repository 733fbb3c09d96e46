"""The text of a layer's reproducer. It needs only torch, NumPy and the code under test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opgauge.layer_names import layer_label
from opgauge.numerics.formats import Array, Shape
from opgauge.records import Score
from opgauge_runner.probe.messages import Message
from opgauge_runner.probe.models.transcript import HELPERS
from opgauge_runner.scripts.parts import STATUSES, array_source, import_guard, script_ending
from opgauge_runner.sources.models.process import PASS_TIMEOUTS
from opgauge_runner.sources.models.versions import Versions

_SCRIPT = '''"""{title}

{about}
{statuses}
"""

import base64, importlib, os, random, subprocess, sys, zlib

{guard}

import numpy as np
import torch
from numpy import inf, nan

sys.path.append(os.getcwd())
{plugin}from {module} import {first} as load

DEVICE = torch.device({device!r})
torch.set_num_threads({threads})

{helpers}

def main():
    random.seed({seed}), np.random.seed({seed}), torch.manual_seed({seed})
    layer = load{rest}()[0].get_submodule({layer!r}).to(DEVICE){conversion}
    for name, values in WEIGHTS.items():
        layer.get_parameter(name).data.copy_(torch.from_numpy(values))
    x = [{inputs}]
    found = results(layer, lambda layer, x: layer({arguments}), x, {kind!r})
{checks}


# {weights_remark}
WEIGHTS = {{{weights}}}
{ending}'''
_CHECKS = """    name = {name!r}
    value = found[name].detach().cpu().to_dense()
    value = (torch.view_as_real(value) if value.is_complex() else value).double().numpy()
    if value.shape != {shape}:
        return f"{{name}} has the shape {{value.shape}}, expected {shape}"
    # Where it is most wrong: an index, the value in float64, and the error allowed.
    for at, expected, allowed in [{elements}]:
        if not abs(value[at] - expected) <= allowed:
            return f"{{name}}: got {{value[at]:.9g}} at {{at}}, expected {{expected:.9g}} within {{allowed}}\""""
_INDENT = "\n        "


@dataclass(frozen=True, eq=False)
class LayerCall:
    layer: str
    kind: str  # what is looked at: "outputs", "gradients", or the "inputs" afterwards
    arguments: str  # as source, in which the tensors are x[0], x[1] and so on
    inputs: Sequence[Message]  # each tensor's dtype and order of axes
    arrays: tuple[Array, ...]
    left_out: Sequence[str]  # the classes of the arguments that are passed as None


class Wrong(NamedTuple):
    name: str
    shape: Shape
    elements: Sequence[tuple[tuple[int, ...], float, float]]  # index, expected value, error allowed


def write_script(
    title: str,
    versions: Versions,
    culprit: str,
    fault: Score | None,
    call: LayerCall,
    weights: Mapping[str, Array] | None,
    wrong: Wrong | None,
) -> str:
    """Without `weights` the layer keeps those that the model's function gives it. Without `wrong` it must not raise."""
    head = versions.processes["head"]
    suite, (module, _, function) = head.side.suite, head.path.partition(":")
    first, dot, rest = function.partition(".")
    about = f"Calls {call.layer or 'the whole model'} by itself."
    if call.layer != culprit:
        about += f"\nThe fault is in {layer_label(culprit)}, which does not show it when called alone."
    if call.left_out:
        about += f"\nNone is passed in place of its {', '.join(dict.fromkeys(call.left_out))}."
    inputs = (
        f"tensor({array_source(array)}, {given['dtype']!r}{f', {order}' if (order := given['order']) else ''}),"
        for array, given in zip(call.arrays, call.inputs, strict=True)
    )
    # The backend's own scripts import the device's plugin.
    imports = [line for line in head.side.description.script.splitlines() if line.startswith("import ")]
    return _SCRIPT.format(
        title=title.replace('"', "'"),
        about=about.replace("\\", "\\\\").replace('"', "'"),
        plugin="".join(f"{line}\n" for line in imports if line != "import torch"),
        statuses=STATUSES,
        guard=import_guard((fault and fault.detail) or ""),
        ending=script_ending(fault.fault if fault else None, PASS_TIMEOUTS * suite.timeout),
        module=module,
        first=first,
        rest=dot + rest,
        device=suite.device,
        threads=suite.latency.threads,
        helpers=HELPERS,
        seed=versions.seed,
        layer=call.layer,
        conversion=f".to(torch.{versions.dtype})" if head.was_converted else "",
        inputs="".join(_INDENT + each for each in inputs) + "\n    " * bool(call.arrays),
        arguments=call.arguments,
        kind=call.kind,
        checks=_checks(wrong) if wrong else "    # It only has to return.",
        weights_remark="The layer's weights."
        if weights is not None
        else "It keeps the weights that it was loaded with.",
        weights="".join(f"\n    {name!r}: {array_source(each)}," for name, each in (weights or {}).items())
        + "\n" * bool(weights),
    )


def _checks(wrong: Wrong) -> str:
    elements = "".join(f"{_INDENT}({at}, {expected!r}, {allowed:.3g})," for at, expected, allowed in wrong.elements)
    return _CHECKS.format(name=wrong.name, shape=wrong.shape, elements=elements + "\n    " * bool(elements))
