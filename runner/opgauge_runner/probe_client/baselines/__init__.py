"""A kernel's baseline, examples and validator, which run in a probe of their own."""
