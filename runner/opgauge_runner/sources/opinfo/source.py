"""`include: [torch-opinfo]`: each entry of PyTorch's op database is a case."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from opgauge.cases.tolerances import Tolerance
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import narrowest
from opgauge.records import Accuracy, CaseResult, Gap, Score
from opgauge.suite.model import Suite
from opgauge.units import counted
from opgauge.verdicts.judging import OUT_OF_TIME
from opgauge.verdicts.scores import CaseInfo, Run, Scores, whole
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe.opinfo_messages import OpEntry, OpSamples
from opgauge_runner.probe_client.side import Parents
from opgauge_runner.progress import OutOfTime, Repeating
from opgauge_runner.scoring.distance_scores import foreign_case
from opgauge_runner.sources.opinfo.database import OpDatabase
from opgauge_runner.sources.opinfo.scoring import OPINFO, score_entry, unsupported_keys, usable_keys
from opgauge_runner.sources.opinfo.script import opinfo_script
from opgauge_runner.sources.source import Source


class _Databases(NamedTuple):
    references: OpDatabase  # the base's, so that a fault in every dtype cannot excuse itself
    head: OpDatabase
    base: OpDatabase | None


class _Ran(NamedTuple):
    """One side's samples, and what they are held to."""

    got: OpSamples
    references: OpSamples
    redrawn: int = 0  # how many have the side's own float64 for a reference


class OpinfoSource(Source):
    stage = "PyTorch's op database"
    batch_size = 40  # entries whose outputs are held while the other side makes its own
    mixes_ops = starts_broad = True

    def __init__(self, job: Job, setup: Setup, progress: Repeating) -> None:
        if setup.head.suite.framework != "torch":
            raise OpgaugeError(f"the built-in suite {OPINFO} needs 'framework: torch'")
        self._job, self._setup, self._progress, self._deadline = job, setup, progress, progress.deadline
        # The import runs ops, and a process that has started threads cannot fork. Each probe sets its own.
        self._parents = Parents(Suite(framework="torch"), progress.again)
        given = setup.held.tolerance
        self._tolerance: Tolerance = given.value if given else "default"

    @cached_property
    def _databases(self) -> _Databases:
        head, base, parents = self._setup.head, self._setup.base, self._parents
        references = OpDatabase(base or head, parents, for_references=True)
        return _Databases(references, OpDatabase(head, parents), OpDatabase(base, parents) if base else None)

    @cached_property
    def _entries(self) -> dict[str, OpEntry]:
        """In the base's dtypes too, so that a commit cannot hide a fault by dropping one."""
        asked = [self._setup.head.suite.dtypes, self._setup.held.dtypes]
        entries = [each for own in asked[: 1 + (asked[0] != asked[1])] for each in self._databases.head.entries(own)]
        return {_case_id(each): each for each in entries if self._job.wants(_case_id(each))}

    def cases(self) -> list[CaseInfo]:
        try:
            with self._progress.until(self._deadline):
                entries = self._entries
        except OutOfTime:
            return [CaseInfo(OPINFO, OPINFO, "", settled=OUT_OF_TIME)]
        mine, stated = self._job.share_of(map(_op_name, entries.values())), not isinstance(self._tolerance, str)
        return [
            foreign_case(case_id, _op_name(each), each.dtype, narrowest(each.dtype), stated=stated)._replace(
                settled=Accuracy(verdict="unsupported", reason=each.skip) if each.skip else None
            )
            for case_id, each in entries.items()
            if _op_name(each) in mine
        ]

    def further(self, verdicts: Mapping[str, Accuracy]) -> Generator[Sequence[CaseInfo], None, None]:
        """A case for each dtype that was asked for in vain."""
        if self._job.pattern or self._job.case_ids is not None or OPINFO in verdicts:
            return
        for dtype in self._setup.head.suite.dtypes or ():
            own = [verdicts.get(case_id) for case_id, each in self._entries.items() if each.dtype == dtype]
            mine = [each for each in own if each]  # the rest are other shards'
            if (mine or not own) and all(each.verdict in ("unjudged", "unsupported") for each in mine):
                reason = f"no entry was judged in {dtype}: {mine[0].reason if mine else 'no op has that dtype'}"
                self.required = [OPINFO]
                yield [
                    CaseInfo(f"{OPINFO}/{dtype}", OPINFO, dtype, settled=Accuracy(verdict="unjudged", reason=reason))
                ]

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> Iterator[Run]:
        entries = [self._entries[case.id] for case in cases]
        return (whole(self._scores(entry, *ran)) for entry, ran in zip(entries, self._run(entries, seed), strict=True))

    def restart(self) -> None:
        for database in filter(None, vars(self).get("_databases", ())):
            database.close()

    def close(self) -> None:
        self.restart()
        self._parents.close()

    def left_out(self, op: str) -> Iterator[Gap]:
        yield Gap(part="gradients", reason="the op database is run forward only")
        yield from super().left_out(op)

    def reproducer(self, result: CaseResult, seed: int) -> str | None:
        if not result.id.startswith(f"{OPINFO}/"):
            return None
        if result.id not in self._entries:
            raise OpgaugeError(f"this torch's op database has no {result.id}")
        entry = self._entries[result.id]
        ((_, head),) = self._run([entry], seed)
        return opinfo_script(self._setup, result, seed, entry, head.references, head.got, self._tolerance)

    def _run(self, entries: Sequence[OpEntry], seed: int) -> Iterator[tuple[_Ran | None, _Ran]]:
        references, head, base = self._databases

        def of_the_base(entry: OpEntry) -> tuple[OpSamples, _Ran | None]:
            shared = references.run(entry, seed, wide=True)
            return shared, _ran(base, entry, seed, shared) if base else None

        early: Iterable[tuple[OpSamples, _Ran | None]] = map(of_the_base, entries)
        if base and self._setup.head.suite.latency.exclusive:
            head.close()
            early = list(early)
            base.close()
        for entry, (shared, before) in zip(entries, early, strict=True):
            yield before, _ran(head, entry, seed, shared)

    def _scores(self, entry: OpEntry, base: _Ran | None, head: _Ran) -> Scores:
        """Over the samples that both sides have. A side that supports none of them has no score."""
        keys = usable_keys(head.references)
        base = base if base and keys & usable_keys(base.references) else None
        for side in filter(None, (base, head)):
            keys &= usable_keys(side.references) & (keys if side.got.failure else side.got.by_key.keys())
        supported = [keys - unsupported_keys(side.got) if side else set() for side in (base, head)]
        common = supported[0] & supported[1]

        def score(side: _Ran | None, own: set[str]) -> Score | None:
            if side is None or not (own or (side.got.failure and side.got.failure.kind in ("crash", "timeout"))):
                return None
            return score_entry(entry, side.got, side.references, common or own, self._tolerance)

        is_lost = base and not base.got.failure and supported[0] - supported[1]
        before, after = score(base, supported[0]), None if is_lost else score(head, supported[1])
        if after is None and not usable_keys(head.references):
            return Scores(None, None, unjudged=f"it has no reference in float64: {_first_complaint(head.references)}")
        unscored = max(len(head.got.by_key) - len(common or supported[1]), 0)
        remarks = {"with no reference or no support left out": unscored, "held to the head's own float64": head.redrawn}
        remark = "; ".join(f"{counted(count, 'sample')} {what}" for what, count in remarks.items() if count)
        return Scores(before, after, _first_complaint(head.got), remark=remark)


def _ran(database: OpDatabase, entry: OpEntry, seed: int, shared: OpSamples) -> _Ran:
    """Where a side draws other values, or has none of the shared samples, it is held to its own float64."""
    got = database.run(entry, seed)
    known = usable_keys(shared) & got.by_key.keys()
    redrawn = {key for key in known if got.by_key[key].content != shared.by_key[key].content}
    if got.failure or (known and not redrawn):
        return _Ran(got, shared)
    own = database.run(entry, seed, wide=True)
    if not known:
        return _Ran(got, own, len(usable_keys(own)))
    chosen = {key: own.by_key.get(key) if key in redrawn else each for key, each in shared.by_key.items()}
    return _Ran(got, OpSamples({key: each for key, each in chosen.items() if each}), len(redrawn))


def _op_name(entry: OpEntry) -> str:
    return f"torch.{entry.name.removeprefix('torch.')}"


def _case_id(entry: OpEntry) -> str:
    return f"{OPINFO}/{entry.name}/{entry.dtype}" + ("" if entry.mode == "eager" else f"/{entry.mode}")


def _first_complaint(samples: OpSamples) -> str:
    failures = filter(None, [samples.failure, *(each.failure for each in samples.by_key.values())])
    first = min(failures, key=lambda each: each.kind != "unsupported", default=None)
    return first.detail if first else "it has no sample"
