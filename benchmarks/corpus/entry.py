"""One commit to one kernel."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    name: str  # unique, a Python identifier
    kind: str  # what the commit did, such as "lost guard" or "reordering"
    op: str  # a catalogue op's name
    dtype: str
    base: Callable  # the kernel before the commit
    head: Callable  # and after it
