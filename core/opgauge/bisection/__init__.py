"""Which commit to measure next, and what the measurements say. Whoever drives a search does the measuring."""
