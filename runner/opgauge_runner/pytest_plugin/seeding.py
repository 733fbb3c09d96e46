"""Giving a test the same random inputs in every run, whichever tests run beside it."""

from __future__ import annotations

import random
import sys
import zlib

import numpy as np
import pytest

_FRAMEWORKS = {"torch": "manual_seed", "paddle": "seed"}


class Seeder:
    def __init__(self, seed: int, patches: pytest.MonkeyPatch) -> None:
        self._seed = seed
        self._entropy = random.Random(seed)
        # Where NumPy gets the seed of a generator that is given none, as in default_rng().
        patches.setattr(np.random.bit_generator, "randbits", self._entropy.getrandbits)

    def seed_for(self, name: str) -> None:
        seed = zlib.crc32(f"{self._seed} {name}".encode(errors="replace"))
        self._entropy.seed(seed + 1)
        random.seed(seed)
        np.random.seed(seed)
        for framework, function in _FRAMEWORKS.items():
            if hasattr(sys.modules.get(framework), function):
                getattr(sys.modules[framework], function)(seed)
