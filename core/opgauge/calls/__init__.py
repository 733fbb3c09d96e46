"""A call and its results, as both opgauge and its probes know them. It needs NumPy alone and runs on Python 3.9."""
