"""`opgauge bisect`: the search for culprits, on this machine."""
