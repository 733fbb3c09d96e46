"""What the caller of a job attaches to its installs and builds."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class BuildStore(Protocol):
    def fetch(self, key: str, archive: Path) -> bool: ...

    def share(self, key: str, archive: Path) -> None: ...


@dataclass(frozen=True)
class BuildHooks:
    log: Callable[[str], None] = lambda text: None  # gets the commands' output
    store: BuildStore | None = None  # of the builds of like machines
    tick: Callable[[], None] = lambda: None  # called while a command runs, and may raise to end it
