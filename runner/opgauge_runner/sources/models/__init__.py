"""Whole torch models as a source of cases: one for each layer, forward and backward."""
