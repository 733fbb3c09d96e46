"""The parts of a worker: its lease, and the process in which it runs jobs."""
