"""A project's own tests, run in a probe or by the pytest plugin. These modules need only NumPy and pytest."""
