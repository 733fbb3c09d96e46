"""Scores and expected values, cached by content: equal bytes are never scored twice."""

import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import scipy
import xxhash
from pydantic import TypeAdapter

import opgauge
import opgauge_runner
from opgauge.calls.results import Results, Tensor
from opgauge.cases.tolerances import Tolerance
from opgauge.cases.trial import Trial
from opgauge.numerics.errors import Expected, errors_of
from opgauge.records import Score
from opgauge.scoring.evidence import error_evidence
from opgauge.scoring.first_run import Bar, bars_of
from opgauge.scoring.jumps import settled_at_jumps
from opgauge.scoring.large import is_large, rough_scores
from opgauge.scoring.score import numbers_of, score_without_values, scores_of
from opgauge_runner.cache import growing
from opgauge_runner.probe import wire

# Expected values are kept on disk only where computing them takes far longer than reading them, and they are few.
_SECONDS_PER_KEPT_BYTE, _MOST_KEPT_BYTES = 1e-7, 2**20
_BYTES_IN_MEMORY = 2**24  # cases that differ by their layouts alone share theirs
_SAVE_EVERY = 300
_TABLE = "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS kept (key BLOB PRIMARY KEY, value BLOB);"
_SCORES, _BARS = TypeAdapter(list[dict[str, Score]]), TypeAdapter(dict[str, Bar])

T = TypeVar("T")


def method_files() -> list[Path]:
    """Whole packages, so that no file can be moved out of the cache's key."""
    return sorted(file for package in (opgauge, opgauge_runner) for file in Path(package.__path__[0]).rglob("*.py"))


@cache
def _method_key() -> str:
    """Changes with any code that a score depends on."""
    digest = xxhash.xxh3_64(f"{np.__version__} {scipy.__version__}".encode())
    for file in method_files():
        digest.update(file.read_bytes())
    return digest.hexdigest()


class Scorer:
    def __init__(self, *, keeps_all: bool = False) -> None:
        """`keeps_all` is for a job so small that even its quick references are worth their room on disk."""
        self._seconds_per_kept_byte = _SECONDS_PER_KEPT_BYTE / (40 if keeps_all else 1)
        self.notes: list[str] = []
        self._path = growing("scores", _method_key()) / "scores.sqlite"
        self._database = sqlite3.connect(self._path, timeout=60)
        self._new: dict[bytes, bytes] = {}
        self._recent: dict[str, dict[str, Expected]] = {}
        self._recent_bytes = 0
        self._use(lambda database: database.executescript(_TABLE))

    def scores(self, trial: Trial, sides: Mapping[str, Results], tolerance: Tolerance) -> dict[str, dict[str, Score]]:
        """Of the results with each digest: the base's and then the head's, or one side's alone."""

        def compute() -> list[dict[str, Score]]:
            if is_large(trial.case) and (rough := rough_scores(trial, list(sides.values()), tolerance)):
                return rough
            expected = self._settled(trial, list(sides.values()))
            return [scores_of(trial, each, expected, tolerance) for each in sides.values()]

        return dict(
            zip(sides, self._kept(_SCORES, compute, "scores", trial.digest, *sides, repr(tolerance)), strict=True)
        )

    def bars(self, trial: Trial, digest: str, head: Results) -> dict[str, Bar]:
        return self._kept(
            _BARS, lambda: bars_of(trial, self._settled(trial, [head]), head), "bars", trial.digest, digest
        )

    def evidence(self, trial: Trial, results: Results) -> dict[str, Any]:
        if results.failure or not (expected := self._settled(trial, [results])):
            return {}
        actual = numbers_of(trial, results)
        fitting = [name for name, own in expected.items() if name in actual and actual[name].shape == own.values.shape]
        return error_evidence(trial, [errors_of(actual[name], expected[name]) for name in fitting]) if fitting else {}

    def _settled(self, trial: Trial, sides: Sequence[Results]) -> dict[str, Expected]:
        if all(score_without_values(trial.case, each) for each in sides):
            return {}
        return settled_at_jumps(trial, self.expected(trial), sides)

    def expected(self, trial: Trial) -> dict[str, Expected]:
        key = trial.inputs_digest
        if key not in self._recent:
            self.forget_large()
            stored = self._read(_key("expected", key))
            self._recent[key] = _unpacked(stored) if stored else self._computed(trial)
            self._recent_bytes += _bytes_in(self._recent[key])
        return self._recent[key]

    def _computed(self, trial: Trial) -> dict[str, Expected]:
        started = time.monotonic()
        expected = trial.case.op.oracle.expected(trial)
        size = _bytes_in(expected)
        if 0 < size < _MOST_KEPT_BYTES and time.monotonic() - started > self._seconds_per_kept_byte * (size + 20_000):
            self._new[_key("expected", trial.inputs_digest)] = _packed(expected)
            self._save()
        return expected

    def forget_large(self) -> None:
        while self._recent_bytes > _BYTES_IN_MEMORY:
            self._recent_bytes -= _bytes_in(self._recent.pop(next(iter(self._recent))))

    def _kept(self, adapter: TypeAdapter[T], compute: Callable[[], T], *parts: str) -> T:
        key = _key(*parts)
        if stored := self._read(key):
            return adapter.validate_json(stored)
        found = compute()
        self._new[key] = adapter.dump_json(found)
        if len(self._new) >= _SAVE_EVERY:
            self._save()
        return found

    def _read(self, key: bytes) -> bytes | None:
        query = "SELECT value FROM kept WHERE key = ?"
        row = (
            (self._new[key],)
            if key in self._new
            else self._use(lambda database: database.execute(query, (key,)).fetchone())
        )
        return row[0] if row else None

    def _use(self, action: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return action(self._database)
        except sqlite3.DatabaseError as error:
            # All in it can be computed again. This run goes on in memory, and the next starts a new file.
            self.notes.append(f"The cache of scores could not be used ({error}), and is being rebuilt.")
            self._database.close()
            self._path.unlink(missing_ok=True)
            self._database = sqlite3.connect(":memory:")
            self._database.executescript(_TABLE)
            return action(self._database)

    def _save(self) -> None:
        def insert(database: sqlite3.Connection) -> None:
            with database:  # one short transaction, so that runs which share the cache hardly wait for each other
                database.executemany("INSERT OR IGNORE INTO kept VALUES (?, ?)", self._new.items())

        self._use(insert)
        self._new = {}

    def close(self) -> None:
        self._save()
        self._database.close()


def _key(*parts: str) -> bytes:
    return xxhash.xxh3_128_digest(" ".join(parts).encode())


def _bytes_in(expected: Mapping[str, Expected]) -> int:
    return sum(2 * each.values.nbytes for each in expected.values())


def _packed(expected: Mapping[str, Expected]) -> bytes:
    return b"".join(
        wire.encode(
            {
                name: [Tensor.of(each) if isinstance(each, np.ndarray) else each for each in own]
                for name, own in expected.items()
            }
        )
    )


def _unpacked(stored: bytes) -> dict[str, Expected]:
    found = wire.decode(stored)
    return {
        name: Expected(*(each.as_array() if isinstance(each, Tensor) else each for each in own))  # type: ignore[arg-type]
        for name, own in found.items()
    }
