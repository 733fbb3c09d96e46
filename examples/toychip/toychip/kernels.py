"""The chip's kernels, by the names of torch's ops. NumPy stands in for the hardware."""

import numpy as np

FIRMWARE = "1.0"

KERNELS = {
    "add.Tensor": lambda x, y, alpha=1: x + alpha * y,
    "mul.Tensor": np.multiply,
    "exp": np.exp,
    # A fault for opgauge to find: NaN is not greater than zero, so it is lost.
    "relu": lambda x: np.where(x > 0, x, 0),
    "threshold_backward": lambda upstream, x, threshold: np.where(x > threshold, upstream, 0),
}
