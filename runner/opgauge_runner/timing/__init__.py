"""From blocks of calls to latency verdicts."""
