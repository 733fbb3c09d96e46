"""The catalogue's cases as the parametrised tests that a kernel author would write. Run by catalogue_speed.py.

To be fair to pytest they do less than opgauge: a plain float64 reference, and float64 autograd for gradients.
"""

import os
from pathlib import Path

import kernels
import numpy as np
import pytest
import torch

from opgauge.calls import layouts
from opgauge.calls.results import BITS, Tensor
from opgauge.cases.inputs import make_inputs
from opgauge.suite.op_plan import Abilities
from opgauge.suite.planning import plan_suite
from opgauge.suite.reading import read_suite
from opgauge_runner.probe.arguments import as_list
from opgauge_runner.probe.backends.torch_backend import TorchBackend

BACKEND = TorchBackend("cpu", 1)
SUITE = read_suite(Path(os.environ["CATALOGUE_SUITE"])).suite
CASES = plan_suite(SUITE, Abilities(BACKEND.dtypes, gradients=True), None, ["accuracy"]).cases


def tensor_of(operand, array):
    buffer = layouts.buffer_for(Tensor(operand.dtype, array.view(BITS.get(operand.dtype, array.dtype))), operand.layout)
    return layouts.view(BACKEND.to_native(Tensor(operand.dtype, buffer)), operand.layout, operand.shape)


def outputs(case, tensors):
    return as_list(getattr(kernels, f"k_{case.op.name}")(*tensors, **case.keywords))


def gradients(case, tensors):
    leaves = [tensors[index].requires_grad_() for index in case.gradient]
    return torch.autograd.grad(outputs(case, tensors)[0].sum(), leaves)


def plain_reference(case, inputs):
    narrower = {np.longdouble: np.float64, np.clongdouble: np.complex128, np.object_: np.int64}
    oracle = case.op.oracle
    wide = [array.astype(narrower.get(array.dtype.type, array.dtype)) for array in oracle._widened(case, inputs)]
    return oracle._outputs(case, wide)


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_op(case):
    inputs = make_inputs(case)
    draws = [
        [tensor_of(each, array[draw, ...]) for each, array in zip(case.operands, inputs, strict=False)]
        for draw in range(case.draws)
    ]
    if case.gradient:
        expected = gradients(case, [each.double() if each.is_floating_point() else each for each in draws[0]])
        actual = gradients(case, draws[0])
    else:
        results = [outputs(case, tensors) for tensors in draws]
        actual = [torch.stack(output) for output in zip(*results, strict=True)]
        expected = [torch.tensor(np.array(each)) for each in plain_reference(case, inputs)]
    for got, wanted in zip(actual, expected, strict=True):
        torch.testing.assert_close(got, wanted.to(got.dtype), equal_nan=True)
