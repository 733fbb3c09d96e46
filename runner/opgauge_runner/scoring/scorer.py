"""Scores and references, cached by content: equal bytes are never scored twice."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import scipy
import xxhash

import opgauge
from opgauge.cases.tolerances import Tolerance
from opgauge.records import Score
from opgauge_runner.cache import growing
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.errors import errors_of
from opgauge_runner.scoring.evidence import error_evidence
from opgauge_runner.scoring.expectation import Expected, expect
from opgauge_runner.scoring.score import score, score_without_values

# A reference is kept on disk only where computing it takes far longer than reading it.
_SECONDS_PER_KEPT_BYTE = 5e-8
_SAVE_EVERY = 300
_TABLES = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS scores (key BLOB PRIMARY KEY, score TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS outputs (key BLOB PRIMARY KEY, digest TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS expected (
    key BLOB, output, dtype, shape, wide, vals, unit, scored, PRIMARY KEY (key, output)
);
"""

T = TypeVar("T")


def method_files() -> list[Path]:
    """Whole packages, so that no file can be moved out of the cache's key."""
    return sorted(file for package in (opgauge.__file__, __file__) for file in Path(package).parent.rglob("*.py"))


@cache
def _method_key() -> str:
    """Changes with any code that a score depends on."""
    digest = xxhash.xxh3_64(f"{np.__version__} {scipy.__version__}".encode())
    for file in method_files():
        digest.update(file.read_bytes())
    return digest.hexdigest()


class Scorer:
    def __init__(self, *, flushes: bool, keeps_all: bool = False) -> None:
        """`keeps_all` is for a job so small that even its quick references are worth their room on disk."""
        self.flushes = flushes
        self._seconds_per_kept_byte = _SECONDS_PER_KEPT_BYTE / (20 if keeps_all else 1)
        self.notes: list[str] = []
        self._path = growing("scores", _method_key()) / "scores.sqlite"
        self._database = sqlite3.connect(self._path, timeout=60)
        self._new_scores: dict[bytes, str] = {}
        self._new_rows: list[tuple[Any, ...]] = []
        self._new_outputs: dict[bytes, str] = {}
        self._latest: tuple[bytes, list[Expected]] | None = None
        self._use(lambda database: database.executescript(_TABLES))

    def _use(self, action: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return action(self._database)
        except sqlite3.DatabaseError as error:
            # All in it can be computed again. This run goes on in memory, and the next starts a new file.
            self.notes.append(f"The cache of scores could not be used ({error}), and is being rebuilt.")
            self._database.close()
            self._path.unlink(missing_ok=True)
            self._database = sqlite3.connect(":memory:")
            self._database.executescript(_TABLES)
            return action(self._database)

    def _rows(self, query: str, key: bytes) -> list[Any]:
        return self._use(lambda database: database.execute(query, (key,)).fetchall())

    def score(self, trial: Trial, outcome: Outcome, tolerance: Tolerance) -> Score:
        if settled := score_without_values(trial.case, outcome):
            return settled
        key = self._key(trial, outcome.digest, repr(tolerance))
        if key in self._new_scores:
            return Score.model_validate_json(self._new_scores[key])
        for (text,) in self._rows("SELECT score FROM scores WHERE key = ?", key):
            return Score.model_validate_json(text)
        result = score(trial, outcome, self.expected(trial), tolerance)
        self._new_scores[key] = result.model_dump_json()
        if len(self._new_scores) >= _SAVE_EVERY:
            self._save()
        return result

    def remember(self, run: str, digest: str) -> None:
        """What a revision's outputs were, so that as a base it can be spared most cases."""
        self._new_outputs[xxhash.xxh3_128_digest(run.encode())] = digest

    def recall(self, run: str) -> str | None:
        key = xxhash.xxh3_128_digest(run.encode())
        if key in self._new_outputs:
            return self._new_outputs[key]
        return next((digest for (digest,) in self._rows("SELECT digest FROM outputs WHERE key = ?", key)), None)

    def evidence(self, trial: Trial, outcome: Outcome) -> dict[str, Any]:
        if outcome.unsupported or score_without_values(trial.case, outcome):
            return {}
        errors = errors_of(trial, outcome, self.expected(trial))
        return {} if isinstance(errors, str) else error_evidence(trial, errors)

    def expected(self, trial: Trial) -> list[Expected]:
        if self._latest is None or self._latest[0] != self._key(trial):
            self._latest = self._key(trial), list(self._stored(trial)) or self._computed(trial)
        return self._latest[1]

    def _save(self) -> None:
        self._use(self._insert_new)
        self._new_scores, self._new_rows, self._new_outputs = {}, [], {}

    def _insert_new(self, database: sqlite3.Connection) -> None:
        # One short transaction, so that runs which share the cache hardly wait for each other.
        with database:
            database.executemany("INSERT OR IGNORE INTO scores VALUES (?, ?)", self._new_scores.items())
            database.executemany("INSERT OR IGNORE INTO expected VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self._new_rows)
            database.executemany("INSERT OR REPLACE INTO outputs VALUES (?, ?)", self._new_outputs.items())

    def close(self) -> None:
        self._save()
        self._database.close()

    def _key(self, trial: Trial, *more: str) -> bytes:
        op = trial.case.op
        return xxhash.xxh3_128_digest(
            " ".join([trial.inputs_digest, op.reference_key, op.alias_of, str(self.flushes), *more]).encode()
        )

    def _stored(self, trial: Trial) -> Iterator[Expected]:
        query = "SELECT dtype, shape, wide, vals, unit, scored FROM expected WHERE key = ? ORDER BY output"
        for dtype, lengths, wide, *blobs in self._rows(query, self._key(trial)):
            shape = tuple(map(int, lengths.split()))
            kinds = (wide, wide.lower(), "?")
            pairs = zip(blobs, kinds, strict=True)
            values, unit, scored = (np.frombuffer(blob, kind).reshape(shape) for blob, kind in pairs)
            yield Expected(dtype, values, unit, scored)

    def _computed(self, trial: Trial) -> list[Expected]:
        started = time.monotonic()
        expected = expect(trial.case, trial.inputs, flushes=self.flushes)
        reading = self._seconds_per_kept_byte * sum(2 * each.values.nbytes + 20_000 for each in expected)
        if time.monotonic() - started > reading and not any(each.flat for each in expected):
            for output, (dtype, values, unit, scored, _) in enumerate(expected):
                wide = values.dtype.char
                blobs = values.tobytes(), unit.astype(wide.lower()).tobytes(), scored.tobytes()
                self._new_rows.append((self._key(trial), output, dtype, " ".join(map(str, values.shape)), wide, *blobs))
        return expected
