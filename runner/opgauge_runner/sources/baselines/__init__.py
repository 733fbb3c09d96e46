"""Kernels that are judged by a plain version of themselves, or by a validator."""
