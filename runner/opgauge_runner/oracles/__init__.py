"""The oracles that run a user's code, and the ops that a suite's kernels stand for."""
