"""What the dashboard's pages read."""
