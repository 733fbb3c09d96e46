"""No installed or editable copy stands in for a revision, and no namesake is taken for one."""

import textwrap

import pytest

from opgauge.errors import OpgaugeError
from opgauge_runner.revisions.origins import WrongCopy
from opgauge_runner.revisions.packages import Checkout
from repositories import suite_of

RIGHT = "import numpy as np\ndef exp(x):\n    return np.exp(x) + 0\n"
WRONG = RIGHT.replace("+ 0", "* 2")
QUICK = "16x67/positive"
SUITE = suite_of("exp")
OWN_OP = "framework: numpy\ndtypes: [float32]\nchecks: [accuracy]\nkernels:\n  own: {shapes: [[[16, 67]]], %s}\n"
LAZY = "def exp(x):\n    from library import ops\n    return ops.exp(x)\n"
TEST = "import kernels, numpy as np\ndef test_it():\n    np.testing.assert_allclose(kernels.exp(np.ones(2)), np.e)\n"
MODEL = """
    import torch
    class Tiny(torch.nn.Linear):
        def forward(self, x):
            import library
            return super().forward(x)
    def tiny():
        return Tiny(4, 4), (torch.randn(2, 4),), {}
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def package(source, folder=""):
    return {f"{folder}library/__init__.py": "", f"{folder}library/ops.py": source}


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    return tmp_path / "site-packages"


@pytest.mark.parametrize(
    "suite",
    [
        SUITE,
        OWN_OP % "call: 'numpy:exp', reference: 'kernels:exp'",
        OWN_OP % "call: 'numpy:exp', baseline: 'kernels:exp'",
        "framework: numpy\npytest: test_it.py\n",
        "framework: torch\nchecks: [accuracy]\nmodels: {tiny: 'model:tiny'}\n",
    ],
    ids=["kernel", "reference", "baseline", "pytest", "model"],
)
def test_an_installed_copy_that_is_imported_only_inside_a_call_is_refused(repository, site, suite):
    write(site, package(RIGHT))
    repository.commit(LAZY, suite, package(WRONG, "libs/core/") | {"test_it.py": TEST, "model.py": MODEL})
    with pytest.raises(OpgaugeError, match=r"library was imported from .*'python_path: \[libs/core\]'"):
        repository.run()


def test_the_mend_that_is_named_gives_the_true_verdict(repository, site):
    (site / "library.pth").write_text(str(repository.path / "python"))  # an editable install
    repository.commit(LAZY, SUITE + "python_path: python\n", package(RIGHT, "python/"))
    repository.commit(files=package(WRONG, "python/"))
    assert repository.compare(pattern=QUICK).verdict == "regressed"


def test_an_installed_copy_does_not_stand_in_for_a_package_that_the_head_deletes(repository, site):
    write(site, package(RIGHT))
    repository.commit(LAZY, SUITE, package(RIGHT))
    repository.git("rm", "-r", "library")
    repository.commit()
    with pytest.raises(WrongCopy, match="library was imported"):
        repository.compare(pattern=QUICK)


def test_the_projects_installed_extension_is_refused_unless_it_is_named_as_a_dependency(repository, site):
    record = {
        "library-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: library\nVersion: 1\n",
        "library-1.dist-info/RECORD": "native.py,,\nlibrary/__init__.py,,\n",
    }
    write(site, {"native.py": RIGHT, **package(""), **record})
    repository.commit("from library.ops import exp", SUITE, package("from native import exp"))
    with pytest.raises(WrongCopy, match=r"native was imported .* 'build'"):
        repository.run(pattern=QUICK)
    repository.write(suite=SUITE + "requirements: [library]\n")
    assert "native is the installed one" in repository.run(pattern=QUICK).notes[0]


@pytest.mark.parametrize(
    ("own", "loaded", "folder"),
    [
        ({"python/fast/ops.py": RIGHT}, "fast/ops.py", "python"),  # in a namespace package
        ({"a/b/single.py": WRONG}, "single.py", "a/b"),
        ({"csrc/ext.cpp": ""}, "ext.cpython-311-x86_64-linux-gnu.so", "csrc"),
        (package(WRONG, "src/") | {"src/__init__.py": ""}, "library/__init__.py", "src"),
        ({"benchmarks/library.py": "def time_it(): ..."}, "library/__init__.py", None),
        ({"examples/library/train.py": "", "examples/library/__init__.py": ""}, "library/__init__.py", None),
        (package(RIGHT, "own/backends/") | {"own/backends/__init__.py": ""}, "library/__init__.py", None),
        ({"library/README.md": ""}, "library/__init__.py", None),
        ({"scripts/single.py": "def main(): ..."}, "single.py", None),
    ],
)
def test_a_copy_is_told_from_a_namesake(tmp_path, own, loaded, folder):
    site = write(tmp_path / "site", package(RIGHT) | {"single.py": RIGHT, "fast/ops.py": RIGHT})
    module = loaded.partition(".")[0].removesuffix("/__init__").replace("/", ".")
    found = Checkout(write(tmp_path / "tree", own)).folder_with(module, site / loaded)
    assert (found and str(found)) == folder


def test_a_module_that_git_ignores_is_used_and_named(repository):
    kernels = "try:\n    from fast.ops import exp\nexcept ImportError:\n    from numpy import exp\n"
    repository.commit(kernels, SUITE, {".gitignore": "fast/\nenv/\n"})
    repository.write(files={"fast/ops.py": WRONG, "env/pyvenv.cfg": "", "env/large.py": ""})
    report = repository.compare(head=".", base="HEAD", pattern=QUICK)
    assert report.verdict == "regressed"
    assert report.notes == ["The working tree ran with fast/ops.py, which git ignores and no commit has."]


def test_ignored_modules_that_are_too_large_are_named(repository, monkeypatch):
    monkeypatch.setattr("opgauge_runner.revisions.ignored.MOST_BYTES", 10)
    repository.commit(RIGHT, SUITE, {".gitignore": "fast/\n"})
    repository.write(files={"fast/ops.py": WRONG})
    assert "without the modules in fast" in repository.run(pattern=QUICK).notes[0]


def test_an_installed_namesake_hides_neither_a_new_module_nor_an_adapter(repository, site, tmp_path):
    write(site, {"kernels/__init__.py": "def get_kernel(name): ..."})
    repository.commit(suite="framework: numpy\nops: []")
    repository.commit(WRONG, SUITE)
    assert repository.compare(pattern=QUICK).findings

    outside = write(tmp_path / "outside", {"suite.yaml": SUITE, "kernels.py": "from library.ops import exp"})
    repository.git("rm", "kernels.py")
    repository.commit(files=package(RIGHT))
    repository.commit(files=package(WRONG))
    assert repository.compare(suite_file=outside / "suite.yaml", pattern=QUICK).verdict == "regressed"
