"""A case's figures along the default branch."""
