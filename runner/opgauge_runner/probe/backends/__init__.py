"""One class for each framework, found through the `opgauge.backends` entry point."""
