"""The imaginary chip of examples/toychip, with one more kernel."""

import importlib

import numpy as np
from toychip.kernels import KERNELS


def rsqrt(x):
    """A chip's instruction gives an estimate with about 11 bits. A step of Newton's method should follow."""
    return (1 / np.sqrt(x)).astype(np.float16).astype(x.dtype)


KERNELS["rsqrt"] = rsqrt
importlib.import_module("toychip.device")
