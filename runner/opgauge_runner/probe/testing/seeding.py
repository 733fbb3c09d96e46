"""Giving a test the same random inputs in every run, whichever tests run beside it."""

from __future__ import annotations

import contextlib
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest

_FRAMEWORKS = {"torch": "manual_seed", "paddle": "seed"}


class Seeder:
    def __init__(self, seed: int, patches: pytest.MonkeyPatch) -> None:
        self.seed = seed
        self._entropy = random.Random(seed)
        # Where NumPy gets the seed of a generator that is given none, as in default_rng().
        patches.setattr(np.random.bit_generator, "randbits", self._entropy.getrandbits)

    def seed_for(self, name: str) -> None:
        seed = zlib.crc32(f"{self.seed} {name}".encode(errors="replace"))
        self._entropy.seed(seed + 1)
        random.seed(seed)
        np.random.seed(seed)
        for framework, function in _FRAMEWORKS.items():
            if hasattr(sys.modules.get(framework), function):
                getattr(sys.modules[framework], function)(seed)

    @contextlib.contextmanager
    def drawing(self, seed: int, *, overrules: bool) -> Iterator[None]:
        """With that seed in place of the session's. If it `overrules`, it shifts a seed that the test sets too."""
        earlier, self.seed = self.seed, seed

        def shifted(function: Callable[..., Any]) -> Callable[..., Any]:
            def seeding(*own: Any, **named: Any) -> Any:
                return function(
                    *((each + seed - earlier) % 2**32 if type(each) is int else each for each in own), **named
                )

            return seeding

        owners = [
            (random, "seed"),
            (np.random, "seed"),
            *((sys.modules.get(name), each) for name, each in _FRAMEWORKS.items()),
        ]
        with pytest.MonkeyPatch.context() as patches:
            for owner, name in owners if overrules and seed != earlier else ():
                if hasattr(owner, name):
                    patches.setattr(owner, name, shifted(getattr(owner, name)))
            try:
                yield
            finally:
                self.seed = earlier
