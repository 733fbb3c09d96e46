import os
import zipfile

import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.job import Job, measure
from opgauge_runner.revisions.sources import obtain
from repositories import NAIVE_SOFTMAX, STABLE_SOFTMAX, Repository, opgauge, suite_of

QUICK = "256x67/large"
C_RELU = "void relu(const float *x, float *y, long n) { for (long i = 0; i < n; i++) y[i] = x[i] < 0 ? 0 : x[i]; }"
C_BINDING = """
    import ctypes, pathlib
    import numpy as np
    library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("relu.so")))
    def relu(x):
        x = x.copy(order="C")
        y = np.empty_like(x)
        library.relu(x.ctypes, y.ctypes, ctypes.c_long(x.size))
        return y
"""
SETUP = (
    "import setuptools as s\ns.setup(name='library', version='1', py_modules=['kernels'], package_dir={'': 'python'})"
)


def files_of(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def wheel(folder, version, source):
    path = folder / f"library-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("kernels.py", source.replace("\n    ", "\n"))
        archive.writestr(
            f"library-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: library\nVersion: {version}\n"
        )
        archive.writestr(
            f"library-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"library-{version}.dist-info/RECORD", "")
    return path


def test_the_working_tree_counts_with_its_new_files_and_is_left_untouched(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax", more="build: touch built\n"))
    repository.write("from naive import softmax", files={"naive.py": NAIVE_SOFTMAX})
    before = files_of(repository.path)
    assert repository.compare(head=".", base="main", pattern=QUICK).verdict == "regressed"
    assert files_of(repository.path) == before
    repository.write(files={"naive.py": STABLE_SOFTMAX})
    assert repository.compare(head=".", base="main", pattern=QUICK).verdict == "passed"


def test_each_revision_is_built_once_by_its_own_command(repository, tmp_path):
    build = f"build: cc -shared -fPIC -o relu.so relu.c && echo built >> {tmp_path}/builds\n"
    repository.commit(C_BINDING, suite_of("relu", more=build), {"relu.c": C_RELU})
    repository.commit(files={"relu.c": C_RELU.replace("x[i] < 0 ? 0 : x[i]", "x[i] > 0 ? x[i] : 0")})
    for _ in range(2):
        assert "a lost NaN" in repository.compare().findings[0].summary
    assert (tmp_path / "builds").read_text().split() == ["built", "built"]


def test_a_build_can_install_with_pip(repository):
    suite = suite_of("softmax", more="build: pip install --no-build-isolation --no-index .\n")
    repository.commit(suite=suite, files={"setup.py": SETUP, "python/kernels.py": STABLE_SOFTMAX})
    repository.commit(files={"python/kernels.py": NAIVE_SOFTMAX})
    report = repository.compare(pattern=QUICK)
    assert (report.verdict, report.head.software["library"]) == ("regressed", "1")


def test_a_failed_build_is_status_2_with_the_end_of_its_log_every_time(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax", more="build: seq 500; echo no such header; exit 7\n"))
    for _ in range(2):
        done = opgauge("compare", "main", "main", cwd=repository.path)
        assert done.returncode == 2
        assert "exit status 7" in done.stderr
        assert done.stderr.endswith("500\nno such header\n")


def test_no_secret_reaches_a_build_or_a_probe(repository, monkeypatch):
    for name in ("OPGAUGE_TOKEN", "OPGAUGE_DATABASE_URL", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "kept")
    checks = "import os\nassert 'hush' not in os.environ.values() and 'kept' in os.environ.values()\n"
    repository.commit(checks + "from numpy import exp", suite_of("exp", more="build: python kernels.py\n"))
    assert repository.run(pattern="ties").verdict == "passed"


def test_wheels_are_revisions_and_need_no_repository(tmp_path):
    good, bad = wheel(tmp_path, "1.0", STABLE_SOFTMAX), wheel(tmp_path, "1.1", NAIVE_SOFTMAX)
    (tmp_path / "suite.yaml").write_text(suite_of("softmax"))
    done = opgauge("compare", f"pip:{good.name}", f"pip:{bad}", "--suite", "suite.yaml", "-k", QUICK, cwd=tmp_path)
    assert done.returncode == 1
    assert "library 1.0 → 1.1" in done.stdout


def test_a_copy_from_outside_the_revision_is_refused(repository):
    repository.commit(suite=suite_of("softmax"), files={"python/kernels.py": STABLE_SOFTMAX})
    done = opgauge("run", "main", cwd=repository.path, env=os.environ | {"PYTHONPATH": str(repository.path / "python")})
    assert done.returncode == 2
    assert "not from the revision main" in done.stderr


def test_submodules_are_checked_out_at_each_commit_and_remote_repositories_are_fetched(repository, tmp_path):
    inner = Repository(tmp_path / "inner")
    inner.commit(STABLE_SOFTMAX)
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", "../inner", "inner")
    repository.commit("from inner.kernels import softmax", suite_of("softmax"))
    address = repository.path.as_uri()
    assert measure(Job("main", "main", address, pattern=QUICK)).report.verdict == "passed"
    inner.commit(NAIVE_SOFTMAX)
    repository.git("-C", "inner", "-c", "protocol.file.allow=always", "pull")
    assert repository.compare(head=".", base="main", pattern=QUICK).verdict == "regressed"
    repository.commit()
    assert measure(Job("main", "main~1", address, pattern=QUICK)).report.verdict == "regressed"


def test_a_shallow_clone_works_and_says_what_it_lacks(repository, tmp_path):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit()
    repository.git("clone", "--depth=1", repository.path.as_uri(), str(tmp_path / "shallow"))
    assert measure(Job(".", "HEAD", str(tmp_path / "shallow"), pattern=QUICK)).report.verdict == "passed"
    with pytest.raises(OpgaugeError, match="git fetch --unshallow"):
        measure(Job("HEAD", "HEAD~1", str(tmp_path / "shallow")))


@pytest.mark.parametrize(
    ("revision", "message"),
    [
        ("mian", "not a commit"),
        ("--upload-pack=x", "not a revision"),
        ("pip:", "needs a requirement"),
        ("pip:--index-url=x", "neither a requirement"),
        ("pip:absent-1-py3-none-any.whl", "does not exist"),
    ],
)
def test_a_bad_revision_is_named(repository, revision, message):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    with pytest.raises(OpgaugeError, match=message):
        repository.compare(base=revision)


def test_a_prebuilt_wheel_stands_in_for_the_build_where_there_is_one(repository, tmp_path):
    more = f"wheel: {tmp_path}/{{commit}}/*.whl\nbuild: git rev-parse HEAD >> {tmp_path}/builds\n"
    base, head = (repository.commit(STABLE_SOFTMAX, suite_of("softmax", more=more)) for _ in range(2))
    (tmp_path / head).mkdir()
    wheel(tmp_path / head, "1.1", NAIVE_SOFTMAX)  # unlike the commit's source, so that the verdict shows which ran
    assert repository.compare(pattern=QUICK).verdict == "regressed"
    assert (tmp_path / "builds").read_text().split() == [base]


def test_a_submodules_commit_that_was_never_pushed_is_found_also_after_the_submodule_is_gone(repository, tmp_path):
    Repository(tmp_path / "inner").commit(STABLE_SOFTMAX)
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", "../inner", "inner")
    repository.commit(files={"inner/kernels.py": "local"})
    repository.git("-C", "inner", "commit", "--all", "--message", "Never pushed")
    first, second = repository.commit(), repository.commit()
    assert (obtain(repository.path, first).root / "inner/kernels.py").read_text() == "local"
    repository.git("rm", "inner")
    assert (obtain(repository.path, second).root / "inner/kernels.py").read_text() == "local"


def test_a_checkout_that_was_damaged_in_the_cache_is_not_measured_as_the_commit(repository):
    repository.commit(STABLE_SOFTMAX, suite_of("softmax"))
    repository.commit(NAIVE_SOFTMAX)
    head, base = (obtain(repository.path, name).root / "kernels.py" for name in ("HEAD", "HEAD~1"))
    head.write_text(base.read_text())
    report = repository.compare(pattern=QUICK)
    assert report.verdict == "regressed"
    assert "tree/kernels.py has changed" in report.notes[-1]


def test_an_edit_of_the_suite_or_an_old_library_in_the_working_tree_does_not_touch_its_build(repository, tmp_path):
    suite = suite_of("softmax", more=f"build: test ! -e old.so && echo built >> {tmp_path}/builds\n")
    repository.commit(STABLE_SOFTMAX, suite, {".gitignore": "*.so", "old.so": ""})
    for more in ("", "timeout: 20\n"):
        repository.write(suite=suite + more)
        assert repository.run(pattern=QUICK).verdict == "passed"
    assert (tmp_path / "builds").read_text() == "built\n"
