import numpy as np
import pytest

from opgauge.calls import layouts
from opgauge.calls.results import Tensor

SHAPE = (2, 3, 4, 5)
STRIDES = {
    "transposed": (60, 20, 1, 4),
    "swap0-1": (20, 40, 5, 1),
    "swap1-2": (60, 5, 15, 1),
    "fortran": (1, 2, 6, 24),
    "channels_last": (60, 1, 15, 3),
    "fused": (180, 60, 15, 1),
    "step2": (120, 40, 10, 2),
    "unaligned": (60, 20, 5, 1),
    "broadcast": (0, 20, 5, 1),
    "broadcast_all": (0, 0, 0, 0),
}


@pytest.mark.parametrize(("layout", "strides"), STRIDES.items())
def test_a_view_has_the_values_and_the_strides_of_its_layout(layout, strides):
    values = np.arange(120, dtype="f4").reshape(SHAPE)
    if layout.startswith("broadcast"):
        values = np.broadcast_to(values[0] if layout == "broadcast" else np.float32(7), SHAPE).copy()
    buffer = layouts.buffer_for(Tensor("float32", values), layout)
    view = layouts.view(buffer, layout, SHAPE)
    assert np.array_equal(view, values)
    assert np.shares_memory(view, buffer)
    assert view.flags.writeable
    assert tuple(stride // 4 for stride in view.strides) == strides
    assert view.ctypes.data - buffer.ctypes.data == {"unaligned": 4, "step2": 4, "fused": 20}.get(layout, 0)
