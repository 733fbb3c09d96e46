"""Cases that a project already has: the assertions of its tests, and PyTorch's op database."""
