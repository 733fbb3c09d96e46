"""The engine, on a source that it has never heard of."""

import numpy as np

from opgauge.records import CaseResult, Score
from opgauge.verdicts.findings import group_findings
from opgauge.verdicts.scores import CaseInfo, Scores
from opgauge_runner.accuracy import AccuracyCheck
from opgauge_runner.progress import Repeating
from opgauge_runner.scoring.scorer import method_files
from opgauge_runner.sources.source import Source


class Formulas(Source):
    """Pairs of float32 formulas for the square root."""

    stage = "Formulas"

    def __init__(self, **heads):
        self.heads, self.seeds, self.calls = heads, {name: [] for name in heads}, 0

    def cases(self):
        return [CaseInfo(name, name, "float32", where="on positive inputs") for name in self.heads]

    def measure(self, cases, seed):
        x = np.random.default_rng(seed).uniform(1, 4, 1000).astype("float32")
        for case in cases:
            self.calls += 1
            self.seeds[case.id].append(seed)
            yield {"out": Scores(self.score(np.sqrt(x), x), self.score(self.heads[case.id](x, seed, self.calls), x))}

    def score(self, actual, x):
        errors = np.abs(actual - np.sqrt(x.astype(float))) * 2**23
        within = bool(errors.max() <= 100)
        figures = {"max_error": errors.max(), "rms_error": np.sqrt(np.mean(errors**2)), "outputs": len(x)}
        return Score(within_tolerance=within, fault=None if within else "tolerance", **figures)

    def restart(self):
        self.calls = 0


def off_by(ulp, x):
    return np.sqrt(x) + np.float32(ulp * 2**-23)


def test_a_fourth_source_gets_drift_confirmation_findings_and_progress():
    source = Formulas(
        rewritten=lambda x, seed, call: x / np.sqrt(x),
        drifted=lambda x, seed, call: off_by(5, x),
        unlucky=lambda x, seed, call: off_by(5 * (seed == 0), x),
    )
    shown = []
    check = AccuracyCheck(source, compared=True, progress=Repeating(lambda *step: shown.append(step)))
    verdicts = check.run()

    assert [each.verdict for each in verdicts.values()] == ["same", "regressed", "same"]
    assert verdicts["drifted"].reason.startswith("drift")
    assert "by chance" in verdicts["unlucky"].reason
    assert [len(set(seeds)) for seeds in source.seeds.values()] == [1, 3, 4]
    assert list(dict.fromkeys(shown)) == [("Formulas", done, 3) for done in range(3)]
    results = [CaseResult(id=name, op=name, dtype="float32", accuracy=each) for name, each in verdicts.items()]
    (finding,) = group_findings(results, check.cases)
    assert finding.summary.startswith("drifted float32: 5.5 ULP on positive inputs")


def test_it_gets_wrong_once_is_wrong_too():
    source = Formulas(first=lambda x, seed, call: np.sqrt(x), second=lambda x, seed, call: off_by(1e6 * (call == 2), x))
    verdicts = AccuracyCheck(source, compared=True).run()
    assert [each.verdict for each in verdicts.values()] == ["same", "regressed"]
    assert "depends on earlier calls" in verdicts["second"].reason
    assert verdicts["second"].reason.endswith("after calls of first")


def test_cases_that_the_budget_does_not_reach_are_unjudged():
    check = AccuracyCheck(Formulas(late=None), compared=True)
    with check.progress.until(0):
        (verdict,) = check.run().values()
    assert (verdict.verdict, verdict.reason) == ("unjudged", "not run: the time budget was spent")


def test_the_key_of_cached_scores_covers_the_references_and_the_scoring():
    assert {"oracle.py", "tolerances.py", "elementwise.py", "score.py", "float64.py"} <= {
        each.name for each in method_files()
    }
