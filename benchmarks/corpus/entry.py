"""One commit to one kernel."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entry:
    name: str  # unique, a Python identifier
    kind: str  # what the commit did, such as "lost guard" or "reordering"
    op: str  # a catalogue op's name
    dtype: str
    base: Callable  # the kernel before the commit
    head: Callable  # and after it
    settings: dict = field(default_factory=dict)  # further keys of its entry in the suite; never an input
