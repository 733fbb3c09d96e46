import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.bisection.bisect import bisect, bisection_lines
from opgauge_runner.job import Job
from opgauge_runner.progress import silent
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, opgauge, strict_json, suite_of

EXP = "\n    def exp(x):\n        return np.exp(x)\n"
COARSE_EXP = EXP.replace("np.exp(x)", "np.exp(x).astype(np.float16).astype(x.dtype)")


def test_each_fault_gets_its_culprit_past_a_failed_build_a_syntax_error_and_a_merge(repository):
    suite = suite_of("softmax", "exp", more="build: test ! -e broken\n")
    good = repository.commit(STABLE_SOFTMAX + EXP, suite)
    repository.commit()
    naive = repository.commit(NAIVE_SOFTMAX + EXP)
    unreadable = repository.commit("def softmax(:")
    broken = repository.commit(NAIVE_SOFTMAX + EXP, files={"broken": ""})
    (repository.path / "broken").unlink()
    repository.commit()
    repository.git("switch", "--create", "topic")
    coarse = repository.commit(NAIVE_SOFTMAX + COARSE_EXP)
    repository.commit(files={"notes": "1"})
    repository.git("switch", "main")
    repository.commit(files={"other": "1"})
    repository.git("merge", "--no-ff", "topic", "--message", "Merge topic")
    repository.commit()

    done = opgauge("bisect", good, "HEAD", "--json", "-k", "*/large", cwd=repository.path)
    result = strict_json(done.stdout)
    assert done.returncode == 1, done.stderr
    blamed = [(each["commit"], {case.partition("/")[0] for case in each["cases"]}) for each in result["culprits"]]
    assert blamed == [(naive, {"softmax"}), (coarse, {"exp"})]
    assert set(result["skipped"]) == {broken, unreadable}
    assert result["ranges"] == []


def test_a_spent_budget_gives_a_range_and_no_regression_passes(repository):
    good = repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit()
    repository.commit(NAIVE_SOFTMAX)
    repository.commit()
    short = opgauge("bisect", good, "HEAD", "-k", "large", "--max-builds", "2", cwd=repository.path)
    assert (short.returncode, short.stdout.startswith(f"RANGE  {good[:12]}..")) == (1, True)
    assert "3 commits" in short.stdout
    clean = opgauge("bisect", good, "HEAD~2", "-k", "large", "--json", cwd=repository.path)
    assert (clean.returncode, strict_json(clean.stdout)["culprits"]) == (0, [])


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("HEAD", "HEAD~1", "give the good commit first"),
        ("HEAD", "main", "the same commit"),
        ("HEAD~1", ".", "give a git ref"),
        ("aside", "main", "start from their merge base"),
        ("nothing", "main", "'nothing' is not a commit"),
    ],
)
def test_ends_that_make_no_range_are_refused(repository, good, bad, message):
    repository.commit()
    repository.git("switch", "--create", "aside")
    repository.commit(files={"aside": ""})
    repository.git("switch", "main")
    repository.commit()
    with pytest.raises(OpgaugeError, match=message):
        bisect(Job(bad, good, str(repository.path)), 30, silent)


def test_a_fault_that_came_back_is_laid_at_its_return_and_the_exceptions_are_shown(repository):
    raising = "def softmax(x):\n    raise KeyError('no such tile')\n"
    good = repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    sources = (raising, "def softmax(:", raising, STABLE_SOFTMAX, raising)
    _, unreadable, *_, back = (repository.commit(source) for source in sources)
    result = bisect(Job("HEAD", good, str(repository.path), pattern="256x67/large"), 30, silent)
    assert [each.commit for each in result.culprits] == [back]
    assert "SyntaxError" in result.skipped[unreadable]
    assert "KeyError: 'no such tile'" in "".join(line.text for line in bisection_lines(result))
