"""Commits to tensor kernels, each labelled a fault or a harmless rewrite.

A fault makes its op worse on some input. A rewrite changes output bits and leaves the error the same size, or
lessens it. Inputs on which the order of the terms decides whether a sum or product overflows count for neither.

The entries are model-written and model-labelled, without sight of the detector that they test. Each label was
checked against float64 or extended precision on one x86-64 CPU; on another, a rewrite may change no bits.
"""

from .entry import Entry
from .faults import FAULTS
from .rewrites import REWRITES

__all__ = ["FAULTS", "REWRITES", "Entry"]
