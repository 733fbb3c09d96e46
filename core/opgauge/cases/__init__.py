"""A case, its inputs, the values that it should give, and its tolerance."""
