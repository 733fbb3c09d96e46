"""Faults and slowdowns that real releases shipped."""
