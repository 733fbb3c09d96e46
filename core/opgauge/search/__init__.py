"""Looking for a wrong call beyond those that a suite lists."""
