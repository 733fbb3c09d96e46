"""Scores and references, cached by content: equal bytes are never scored twice."""

import sqlite3
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import xxhash

import opgauge
from opgauge.cases.tolerances import Tolerance
from opgauge.records import Score
from opgauge_runner.cache import growing
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.evidence import error_evidence
from opgauge_runner.scoring.expectation import Expected, expect
from opgauge_runner.scoring.score import errors_of, score, score_without_values

# A reference is kept on disk only where computing it takes far longer than reading it.
_SECONDS_PER_KEPT_BYTE = 5e-8
_SAVE_EVERY = 300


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
    def __init__(self, *, flushes: bool) -> None:
        self.flushes = flushes
        self._database = sqlite3.connect(growing("scores", _method_key()) / "scores.sqlite", timeout=60)
        self._database.executescript(
            "PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS scores (key BLOB PRIMARY KEY, score TEXT) WITHOUT ROWID;"
            "CREATE TABLE IF NOT EXISTS outputs (key BLOB PRIMARY KEY, digest TEXT) WITHOUT ROWID;"
            "CREATE TABLE IF NOT EXISTS expected (key BLOB, output, dtype, shape, wide, vals, unit, scored,"
            " PRIMARY KEY (key, output));"
        )
        self._new_scores: dict[bytes, str] = {}
        self._new_rows: list[tuple[Any, ...]] = []
        self._new_outputs: dict[bytes, str] = {}
        self._latest: tuple[Trial, list[Expected]] | None = None

    def score(self, trial: Trial, outcome: Outcome, tolerance: Tolerance) -> Score:
        if settled := score_without_values(trial.case, outcome):
            return settled
        key = self._key(trial, outcome.digest, repr(tolerance))
        if row := self._database.execute("SELECT score FROM scores WHERE key = ?", (key,)).fetchone():
            return Score.model_validate_json(row[0])
        result = score(trial, outcome, self.expected(trial), tolerance)
        self._new_scores[key] = result.model_dump_json()
        if len(self._new_scores) >= _SAVE_EVERY:
            self._save()
        return result

    def remember(self, run: str, digest: str) -> None:
        """What a revision's outputs were, so that as a base it need not be run again."""
        self._new_outputs[xxhash.xxh3_128_digest(run.encode())] = digest

    def recall(self, run: str) -> str | None:
        key = xxhash.xxh3_128_digest(run.encode())
        row = self._database.execute("SELECT digest FROM outputs WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def evidence(self, trial: Trial, outcome: Outcome) -> dict[str, Any]:
        if outcome.unsupported or score_without_values(trial.case, outcome):
            return {}
        errors = errors_of(trial, outcome, self.expected(trial))
        return {} if isinstance(errors, str) else error_evidence(trial, errors)

    def expected(self, trial: Trial) -> list[Expected]:
        if self._latest is None or self._latest[0] is not trial:
            self._latest = trial, list(self._stored(trial)) or self._computed(trial)
        return self._latest[1]

    def _save(self) -> None:
        # One short transaction, so that runs which share the cache hardly wait for each other.
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO scores VALUES (?, ?)", self._new_scores.items())
            self._database.executemany("INSERT OR IGNORE INTO expected VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self._new_rows)
            self._database.executemany("INSERT OR REPLACE INTO outputs VALUES (?, ?)", self._new_outputs.items())
        self._new_scores, self._new_rows, self._new_outputs = {}, [], {}

    def close(self) -> None:
        self._save()
        self._database.close()

    def _key(self, trial: Trial, *more: str) -> bytes:
        op = trial.case.op
        return xxhash.xxh3_128_digest(
            " ".join([trial.digest, op.reference_key, op.alias_of, str(self.flushes), *more]).encode()
        )

    def _stored(self, trial: Trial) -> Iterator[Expected]:
        query = "SELECT dtype, shape, wide, vals, unit, scored FROM expected WHERE key = ? ORDER BY output"
        for dtype, lengths, wide, *blobs in self._database.execute(query, (self._key(trial),)):
            shape = tuple(map(int, lengths.split()))
            kinds = (wide, wide.lower(), "?")
            yield Expected(
                dtype, *(np.frombuffer(blob, kind).reshape(shape) for blob, kind in zip(blobs, kinds, strict=True))
            )

    def _computed(self, trial: Trial) -> list[Expected]:
        started = time.monotonic()
        expected = expect(trial.case, trial.inputs, flushes=self.flushes)
        if time.monotonic() - started > _SECONDS_PER_KEPT_BYTE * sum(
            2 * each.values.nbytes + 20_000 for each in expected
        ):
            for output, (dtype, values, unit, scored) in enumerate(expected):
                wide = values.dtype.char
                blobs = values.tobytes(), unit.astype(wide.lower()).tobytes(), scored.tobytes()
                self._new_rows.append((self._key(trial), output, dtype, " ".join(map(str, values.shape)), wide, *blobs))
        return expected
