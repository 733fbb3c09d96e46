"""What only the pages read from the store."""
