"""How the operands of a user's op are made: from the suite's `inputs`, from an example, or from a module's state."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from opgauge import dtypes
from opgauge.calls.call import Shapes
from opgauge.cases.forms import form_of, kept_matrix
from opgauge.cases.indices import redrawn
from opgauge.catalogue.definition import Input
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Array, Shape, widened
from opgauge.numerics.jitter import with_noise_if_constant
from opgauge.suite.model import InputEntry
from opgauge_runner.oracles.asking import OracleProbe
from opgauge_runner.probe import messages


def listed_input(name: str, entry: InputEntry, probe: OracleProbe) -> Input:
    if (path := entry.generator) is None:
        return Input(dtype=entry.dtype, values=entry.values, name=name)
    what = f"the generator {path}"
    probe.inspect(what, messages.Inspect(path))

    def draw(rng: np.random.Generator, shape: Shape, shapes: Shapes) -> Array:
        array = probe.ask(what, messages.Generate(path, int(rng.integers(2**63)), shape)).as_array()
        if array.shape != shape:
            raise OpgaugeError(f"{what} was asked for the shape {shape} and gave {array.shape}")
        return array

    # Indices and masks need no dtype beside their generator: what it returns says so.
    return Input(dtype=entry.dtype, draw=draw, dtype_from_draw=entry.dtype is None, name=name)


def state_input(name: str, array: Array, *, is_trained: bool, has_noise: bool = False) -> Input:
    own = with_noise_if_constant(name, array) if is_trained or has_noise else array
    dtype = None if own.dtype == np.float32 else own.dtype.name
    return Input(
        dtype, draw=lambda rng, shape, shapes: own, constant=not is_trained, name=name, example=own, is_state=True
    )


def example_inputs(example: messages.Example, leading: str, *, keeps_form: Callable[[int, str], bool]) -> list[Input]:
    """Floats take other values, as far as that keeps what a kernel may rely on. `keeps_form` gets a float's number."""
    arrays = {name: each.as_array() for name, each in example.tensors.items()}
    given, found, floats = tuple(each.shape for each in arrays.values()), [], 0
    for (name, array), layout, is_marked in zip(arrays.items(), example.layouts, example.differentiated, strict=True):
        dtype, wanted = array.dtype.name, is_marked or not any(example.differentiated)
        role = Input(
            None if dtype == leading and dtype in dtypes.INEXACT else dtype, name=name, example=array, layout=layout
        )
        sample = widened(array.reshape(-1)[:65536]) if dtype in dtypes.INEXACT else None
        if sample is None or (array.size > 8 and (len(np.unique(sample)) == 2 or not np.isfinite(array).all())):
            role = replace(role, draw=partial(redrawn, array, given), constant=True)  # integers, a mask, or labels
        elif array.size == 1:  # a scale
            role = replace(role, draw=partial(redrawn, array, given), constant=not wanted)
        else:
            is_real = sample.dtype.kind == "f" and array.size > 0
            first_rows = (
                widened(array.reshape(-1, array.shape[-1])[: 1 + 65536 // array.shape[-1]]) if is_real else None
            )
            form = form_of(first_rows) if first_rows is not None else None
            form = form if form and keeps_form(floats, form) else None
            matrix = kept_matrix(array) if len(np.unique(sample)) > 2 else None
            role, floats = replace(role, form=form, repair=matrix, constant=not wanted), floats + 1
        found.append(role)
    return found


def leading_dtype(example: messages.Example, *, is_module: bool) -> str:
    """The case's dtype, which a module's parameters take too."""
    names = [each.dtype for each in example.tensors.values()]
    return next((name for name in names if name in dtypes.INEXACT), "float32" if is_module or not names else names[0])
