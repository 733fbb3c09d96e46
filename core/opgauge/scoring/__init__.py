"""From results and what was expected of them to scores."""
