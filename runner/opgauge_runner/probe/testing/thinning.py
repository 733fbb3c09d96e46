"""Collecting a few of a test's rows, where its `parametrize` marks multiply to hundreds of thousands."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import pytest

_MOST_ROWS = 5000


class Thinner:
    """A pytest plugin. Of a huge product it keeps the rows that have at most two marks off their first entry."""

    def __init__(self, named: Sequence[str] = ()) -> None:
        """The rows with those ids are kept too."""
        self._named = [each.partition("[")[2] for each in named]
        self.totals: dict[str, int] = {}  # of the rows of each function that was thinned, by pytest's id

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_generate_tests(self, metafunc: Any) -> Generator[None, Any, None]:
        parametrize, total = metafunc.parametrize, 1
        groups: list[str] = []  # a name of each

        def thinning(*args: Any, **keywords: Any) -> None:
            nonlocal total
            count, names = len(metafunc._calls), set(metafunc._calls[0].indices if metafunc._calls else ())
            parametrize(*args, **keywords)
            total *= len(metafunc._calls) // max(count, 1)
            groups.extend([name for name in metafunc._calls[0].indices if name not in names][:1])
            if total > _MOST_ROWS:
                self.totals[metafunc.definition.nodeid] = total
                metafunc._calls = [
                    call
                    for call in metafunc._calls
                    if sum(call.indices[name] > 0 for name in groups) <= 2
                    or any(each.startswith(call.id) for each in self._named)
                ]

        metafunc.parametrize = thinning
        yield
