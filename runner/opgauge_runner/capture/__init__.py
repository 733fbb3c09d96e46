"""`opgauge capture`: from the calls that a model makes to a suite file."""
