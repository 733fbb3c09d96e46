"""The error that a person can act on. The command line prints its text and exits with 2."""

__all__ = ["OpgaugeError"]


class OpgaugeError(Exception):
    """Bad input, a failed build or an unreachable service: nothing could be judged."""
