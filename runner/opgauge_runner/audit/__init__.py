"""Whether a suite can fail: wrong kernels, run through its cases."""
