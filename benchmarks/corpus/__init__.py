"""Commits to tensor kernels, each labelled a fault or a harmless rewrite.

A fault makes its op worse on some input. A rewrite changes output bits and leaves the error the same size, or
lessens it. Inputs on which the order of the terms decides whether a sum or product overflows count for neither.

The entries are model-written and model-labelled. Those of faults.py and rewrites.py were written without sight of
the detector that they test, and each label was checked against float64 or extended precision on one x86-64 CPU; on
another, a rewrite may change no bits. Those of gpu_faults.py and gpu_rewrites.py were written together with the cases
that are meant to show them.
"""

from . import faults, gpu_faults, gpu_rewrites, rewrites
from .entry import Entry

FAULTS = faults.FAULTS + gpu_faults.GPU_FAULTS
REWRITES = rewrites.REWRITES + gpu_rewrites.GPU_REWRITES

__all__ = ["FAULTS", "REWRITES", "Entry"]
