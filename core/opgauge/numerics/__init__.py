"""The arithmetic of errors. It needs NumPy alone and runs on Python 3.9, so probes and reproducers can use it."""
