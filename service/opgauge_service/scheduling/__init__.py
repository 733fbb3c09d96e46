"""Runs and background tasks as DBOS flows, and the jobs that workers claim. No other folder imports DBOS."""
