"""What a worker attaches to the builds of its job. Locally there is neither."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol


class BuildStore(Protocol):
    def fetch(self, key: str, archive: Path) -> bool: ...

    def share(self, key: str, archive: Path) -> None: ...


def _nowhere(text: str) -> None:
    pass


log: Callable[[str], None] = _nowhere
builds: BuildStore | None = None
