"""Follows the README, the Start pages and the guides as a reader would, and holds what they show to what is printed.

A block after the words "Save this as `name`" is written to that file, a `diff` block after "In `name`," is applied,
and each command of a `console` block is run. A line `...` stands for lines that the page leaves out, and ` ...` for the
rest of a line.

With OPGAUGE_TEST_REWRITE_DOCS=1, output that differs is rewritten in the pages; with `all`, times too.
"""

import difflib
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
START = [ROOT / f"docs/start/{name}.md" for name in ("first-verdict", "first-table", "ci")]
README = ROOT / "README.md"
READINGS = {"start": [*START, README]}  # each of these goes on from the one before
READINGS |= {page.stem: [page] for page in sorted(ROOT.glob("docs/guides/*.md")) if "```console" in page.read_text()}

STEP = re.compile(
    r"[Ss]ave\sthis\sas\s`(?P<saved>\S+)`.*?```\w+\n(?P<source>.*?)```"
    r"|In `(?P<edited>\S+)`,[^#]*?```diff\n(?P<diff>.*?)```"
    r"|```console\n(?P<session>.*?)```",
    re.DOTALL,
)
REWRITE = os.environ.get("OPGAUGE_TEST_REWRITE_DOCS")
CUT, FOLDER = "...", "/home/me/mylib"
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]?\d+)?"
TIMED = re.compile(
    rf"(?:unsure: )?~?{NUMBER}×(?: ±\d+%| \((?:from )?{NUMBER} to {NUMBER}\))?"
    rf"|\+?{NUMBER} ?(?:[nµm]?s\b|[kMGT]?(?:B|FLOP)(?:/s)?\b(?: \(<?\d+%\))?)"
    r"|(?<=^On ).*(?=, \d+ thread)|(?<=^Latency: ).*|(?<=Worst row: ).*|(?<=on cpu: ).*"
)
FIGURE = re.compile(rf"(?<![\w.])({NUMBER})( ULP| times|%)?(?!\w|\.\d)")


def run(command, folder, status):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for role in ("AUTHOR", "COMMITTER"):  # so that commits have the same hashes every time
        variables |= {f"GIT_{role}_NAME": "me", f"GIT_{role}_EMAIL": "me", f"GIT_{role}_DATE": "2026-01-01T00:00Z"}
    variables |= {"PYTHONDONTWRITEBYTECODE": "1", "GIT_CONFIG_GLOBAL": os.devnull, "COLUMNS": "120"}
    script = f"(exit {status}); {command}"
    done = subprocess.run(script, shell=True, cwd=folder, env=variables, capture_output=True, text=True)
    # opgauge's standard error is progress, unless it could not judge.
    is_progress = re.match(r"(\w+=\S+ )*opgauge ", command) and done.returncode in (0, 1)
    text = done.stdout + ("" if is_progress else done.stderr)
    return done.returncode, [line.rstrip() for line in text.replace(str(folder), FOLDER).splitlines()]


def parts(line):
    """Its words, and its figures that are not of time or memory."""
    line = " ".join(TIMED.sub("TIME", line).replace("TIME → TIME", "TIME").split())
    # An error has a unit, or in a table two decimals.
    found = FIGURE.findall(line)
    figures = [(float(each.replace(",", "")), bool(unit) or each[-3:-2] == ".") for each, unit in found]
    return FIGURE.sub("N", line), figures


def is_same_line(shown, printed):
    (words, figures), (real_words, real_figures) = parts(shown.removesuffix(f" {CUT}")), parts(printed)
    if not (real_words.startswith(words) if shown.endswith(f" {CUT}") else real_words == words):
        return False
    # Another processor adds in another order, which moves the last digits, and an error that is only rounding.
    return all(
        math.isclose(figure, real, rel_tol=0.25 if is_error else 1e-4, abs_tol=2 * is_error)
        for (figure, is_error), (real, _) in zip(figures, real_figures, strict=False)
    )


def is_same(shown, printed):
    if not shown:
        return not printed
    if shown[0].strip() == CUT:
        return any(is_same(shown[1:], printed[skipped:]) for skipped in range(len(printed) + 1))
    return bool(printed) and is_same_line(shown[0], printed[0]) and is_same(shown[1:], printed[1:])


def rewritten(shown, printed):
    """What was printed, cut about where the page cuts it."""

    def nearest(line, start):
        def likeness(place):
            pairs = (parts(line)[0], parts(printed[place])[0]), (line, printed[place])
            return [difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs]

        return max(range(start, len(printed)), key=likeness, default=start)

    pieces = [piece.splitlines() for piece in re.split(r"(?m)^ *\.\.\.$\n?", "\n".join(shown))]
    lines, end = [], 0
    for order, piece in enumerate(pieces):
        is_first, is_last = order == 0, order == len(pieces) - 1
        if piece or (is_first and is_last):
            start = 0 if is_first else nearest(piece[0], end)
            lines += [CUT] * (start > end)
            end = len(printed) if is_last else nearest(piece[-1], start) + 1
            lines += printed[start:end]
    cut_short = [each for each in shown if each.endswith(f" {CUT}") and each.strip() != CUT]
    lines = [next((each for each in cut_short if is_same_line(each, line)), shortened(line)) for line in lines]
    return lines + [CUT] * (end < len(printed))


def shortened(line):
    clause, _, rest = line.partition("; ")
    return f"{clause}; {CUT}" if rest and len(line) > 120 and line.startswith(("    ", "Checked")) else line


def follow(page, folder, answers):
    """The page with the real output where it shows another. The README quotes the `answers` of the pages before it."""
    status = 0

    def entry(match):
        nonlocal status
        command, *shown = match[0].splitlines()
        if page != README:
            answers[command] = run(command.removeprefix("$ "), folder, status)
        status, printed = answers[command]
        lines = shown if is_same(shown, printed) and REWRITE != "all" else rewritten(shown, printed)
        return "".join(f"{line}\n" for line in [command, *lines])

    def step(match):
        if match["saved"]:
            (folder / match["saved"]).parent.mkdir(parents=True, exist_ok=True)
            (folder / match["saved"]).write_text(match["source"])
        elif match["edited"]:
            lines, file = match["diff"].splitlines(keepends=True), folder / match["edited"]
            before, after = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
            assert file.read_text().count(before) == 1, match["diff"]
            file.write_text(file.read_text().replace(before, after))
        else:
            return "```console\n" + re.sub(r"(?m)^\$ .*\n(?:(?!\$ ).*\n)*", entry, match["session"]) + "```"
        return match[0]

    return STEP.sub(step, page.read_text())


@pytest.mark.parametrize("name", READINGS)
def test_the_pages_show_what_is_printed(name, tmp_path):
    (folder := tmp_path / "mylib").mkdir()
    (tmp_path / "opgauge").symlink_to(ROOT)
    answers = {}
    for page in READINGS[name]:
        real = follow(page, folder, answers)
        if REWRITE:
            page.write_text(real)
        changes = difflib.unified_diff(page.read_text().splitlines(), real.splitlines(), page.name, "real", lineterm="")
        assert not (text := "\n".join(changes)), text


def test_every_start_page_is_followed():
    assert set(ROOT.glob("docs/start/*.md")) == set(START)


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("FAILED: 1,100 ULP in 48 cases at 1x33, in 950 ms", True),
        ("PASSED: 1,000 ULP in 48 cases at 1x33, in 1.2 s", False),
        ("FAILED: 3,000 ULP in 48 cases at 1x33, in 1.2 s", False),
        ("FAILED: 1,000 ULP in 47 cases at 1x33, in 1.2 s", False),
        ("FAILED: 1,000 ULP in 48 cases at 1x34, in 1.2 s", False),
    ],
)
def test_only_times_and_rounding_may_differ(printed, same):
    assert is_same([CUT, "FAILED: 1,000 ULP in 48 cases at 1x33, in 1.2 s"], ["Note", printed]) == same
