"""Keeps a process's secrets from the code that it starts."""

import ctypes
import sys

_PR_SET_DUMPABLE = 4


def hide_own_memory() -> None:
    """Otherwise any process of the same user could read the token in /proc/PID/environ."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0)
