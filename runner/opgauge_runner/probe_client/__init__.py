"""The runner's end of a probe: starting it, talking to it, and outliving it."""
