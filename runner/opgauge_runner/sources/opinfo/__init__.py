"""PyTorch's op database as a source of cases."""
