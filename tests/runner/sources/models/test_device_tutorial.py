"""docs/guides/wrong-on-a-new-device.md, step by step, on the imaginary chip."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from repositories import opgauge

ROOT = Path(__file__).parents[4]
PAGE = (ROOT / "docs/guides/wrong-on-a-new-device.md").read_text()


def without_figures(text):
    return re.sub(r"-?\d[\d.,]*(e-\d+)?", "N", text)


def test_the_tutorial_goes_from_a_wrong_model_to_the_kernel_and_its_mend(tmp_path):
    folder = shutil.copytree(ROOT / "examples/model_on_device", tmp_path / "port")
    shutil.copytree(ROOT / "examples/toychip/toychip", folder / "toychip")

    run = opgauge("run", "--json", cwd=folder)
    (folder / "report.json").write_text(run.stdout)
    (summary,) = re.findall(r'"summary":"(.*?)"', run.stdout)
    assert (run.returncode, "in blocks.*.norm (4 layers)" in summary) == (1, True)
    assert without_figures(summary) in without_figures(PAGE)
    assert "aten::silu" in run.stdout.partition("ran on the CPU")[0]

    (folder / "norm.py").write_text(opgauge("repro", "report.json", "network", cwd=folder).stdout)
    script = [sys.executable, "-B", "norm.py"]
    shown = subprocess.run(script, cwd=folder, capture_output=True, text=True)
    assert (shown.returncode, without_figures(shown.stderr.splitlines()[-1]) in without_figures(PAGE)) == (1, True)

    (folder / "ops.yaml").write_text(opgauge("capture", "network", cwd=folder).stdout)
    ops = opgauge("run", "--suite", "ops.yaml", "--json", cwd=folder)
    assert [each.split()[0] for each in re.findall(r'"summary":"(.*?)"', ops.stdout)] == ["rsqrt"]

    wrong, mended = (line[1:] for line in re.search(r"```diff\n(.*?)\n```", PAGE, re.DOTALL)[1].split("\n", 1))
    kernel = (folder / "chip.py").read_text()
    assert wrong in kernel
    (folder / "chip.py").write_text(kernel.replace(wrong, mended.replace("\n+", "\n")))
    assert subprocess.run(script, cwd=folder, capture_output=True).returncode == 0
