"""What the service keeps. Each function works inside the session that it is given."""
