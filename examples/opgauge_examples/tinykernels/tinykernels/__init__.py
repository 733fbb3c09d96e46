"""A few torch kernels."""
