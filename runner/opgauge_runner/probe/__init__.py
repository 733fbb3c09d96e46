"""The only code that runs in a revision's environment. It imports the standard library, NumPy and the framework."""
