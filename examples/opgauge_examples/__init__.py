"""Example kernel libraries."""
