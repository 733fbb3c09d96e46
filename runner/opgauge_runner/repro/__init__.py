"""From a failing case to a script with its smallest input."""
