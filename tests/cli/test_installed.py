"""The demo from an installed package, with the checkout out of reach."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from repositories import Repository

ROOT = Path(__file__).parents[2]
PIP = ["-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(tmp_path, source):
    copy = Repository(tmp_path / "copy")
    shutil.copytree(ROOT, copy.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    copy.commit()
    venv.create(tmp_path / "venv", symlinks=True)
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/opgauge"
    # A bare path lends the dependencies without following the editable install that lies among them.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "venv"}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    requirement = f"git+{copy.path.as_uri()}"
    if source == "wheel":
        run(sys.executable, *PIP, "wheel", *OFFLINE, copy.path, cwd=tmp_path)
        (requirement,) = tmp_path.glob("opgauge-*.whl")
    run(python, *PIP, "install", "--ignore-installed", *OFFLINE, requirement, cwd=tmp_path)
    shutil.rmtree(copy.path)

    assert str(packages) in run(python, "-c", "import opgauge; print(opgauge.__file__)", cwd=tmp_path)
    assert "transformer" in run(command, "ops", cwd=tmp_path)
    assert (packages / "opgauge_dashboards/templates").is_dir()
    return command


def test_it_installs_from_a_git_url(tmp_path):
    assert "--exit" in run(install(tmp_path, "git URL"), "demo", "--help", cwd=tmp_path)


def test_the_demo_finds_both_faults_and_nothing_else(tmp_path):
    output = run(install(tmp_path, "wheel"), "demo", "--exit", cwd=tmp_path)
    regressed = [line for line in output.splitlines() if " regressed  " in line]
    assert len(regressed) == 2, output
    assert "variance in one pass" in regressed[0]
    assert "Spell out leaky_relu" in regressed[1]
    assert "  cause: " in output
    assert any(line.startswith("swiglu/") and "over the baseline" in line for line in output.splitlines())
