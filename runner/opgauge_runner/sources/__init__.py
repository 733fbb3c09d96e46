"""Where cases come from. Each source plugs into the one accuracy engine."""
