"""What says which results are right. Those that run a user's code are the runner's."""
