"""Makes a git repository of these kernels, in which each typical slip is committed and then mended.

python history.py FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Change(NamedTuple):
    tag: str
    op: str
    subject: str
    before: str
    after: str

    def source(self) -> str:
        text = (HERE / f"{self.op}.py").read_text()
        assert text.count(self.before) == 1, self.tag
        return text.replace(self.before, self.after)


SLIPS = (
    Change("softmax_padding", "softmax", "Pad softmax's last block with zeros", 'other=-float("inf")', "other=0.0"),
    Change("softmax_store_mask", "softmax", "Store whole blocks in softmax", "total, columns < length)", "total)"),
    Change("softmax_stride", "softmax", "Step through softmax's rows by length", "row * row_stride", "row * length"),
    Change("norm_half_sum", "rms_norm", "Sum the squares as they come", "x.to(tl.float32) * x.to(tl.float32)", "x * x"),
    Change(
        "norm_upstream_stride",
        "rms_norm",
        "Share strides in the backward pass",
        "row * g_row + columns * g_column",
        "row * x_row + columns * x_column",
    ),
    Change(
        "attention_key_mask",
        "attention",
        "Rely on the masked load of the keys",
        '        scores = tl.where(at[None, :] < keys, scores, -float("inf"))\n',
        "",
    ),
    Change("attention_stride", "attention", "Take the values to be packed", "lanes * v_column", "lanes"),
    Change(
        "attention_half_sums", "attention", "Save registers in attention", "WIDTH], tl.float32", "WIDTH], tl.float16"
    ),
)
HARMLESS = (
    Change("softmax_reciprocal", "softmax", "Multiply by the reciprocal", "/ total,", "* (1 / total),"),
    Change(
        "norm_order", "rms_norm", "Scale the weight first", "scale * w.to(tl.float32)", "(scale * w.to(tl.float32))"
    ),
    Change(
        "attention_order",
        "attention",
        "Divide once for each row",
        "sums / total[:, None]",
        "sums * (1 / total)[:, None]",
    ),
)


def build(folder: Path) -> None:
    """Each change has its tag, and follows a commit with the kernels as they are here."""

    def git(*arguments: str) -> None:
        settings = ["-c", "user.name=opgauge example", "-c", "user.email=example@example.invalid"]
        subprocess.run(["git", "-C", folder, *settings, *arguments], check=True, capture_output=True)

    shutil.copytree(HERE, folder, ignore=shutil.ignore_patterns("history.py", "__pycache__"))
    git("init", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--message", "Write softmax, RMS norm and attention")
    for change in (*SLIPS, *HARMLESS):
        (folder / f"{change.op}.py").write_text(change.source())
        git("commit", "--all", "--message", change.subject)
        git("tag", change.tag)
        git("revert", "--no-edit", "HEAD")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
