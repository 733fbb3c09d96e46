"""`opgauge check`."""

import ast
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opgauge.errors import OpgaugeError
from opgauge.names import harmless
from opgauge_cli.options import (
    CsvOption,
    Json,
    MinSpeedup,
    OnlyOption,
    Python,
    SearchOption,
    Seed,
    SizeOption,
    sizes_of,
)
from opgauge_cli.outputs import Outputs
from opgauge_cli.stopping import stopped_by_signals

if TYPE_CHECKING:
    from opgauge.records import Report
    from opgauge.reporting.text import Line

_WORDS = {"passed": "RIGHT", "failed": "WRONG", "error": "COULD NOT JUDGE"}


def check(
    candidate: Annotated[str, typer.Argument(help="The kernel: file.py:name, or a file.py that has ModelNew.")],
    baseline: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="The plain version: file.py:name, a KernelBench problem's file.py, or a FlashInfer definition.json.",
        ),
    ],
    shapes: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="The inputs' shapes, as 64x512,512 or [[64, 512], [512]]. May be repeated."),
    ] = None,
    examples: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="A function that yields (args, keywords) for each case.")
    ] = None,
    workloads: Annotated[
        str | None, typer.Option(metavar="FILE", help="The workloads of a FlashInfer definition, as JSON lines.")
    ] = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Override a size in the baseline's file, or a constant axis."),
    ] = None,
    init: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A keyword for both classes' constructors.")
    ] = None,
    framework: Annotated[
        str | None, typer.Option(help="torch, jax or numpy.", show_default="what the files import")
    ] = None,
    device: Annotated[str, typer.Option(help="Where both run, such as cuda.")] = "cpu",
    dtype: Annotated[
        str | None, typer.Option(help="Of the floating inputs.", show_default="the example's, or float32")
    ] = None,
    only: OnlyOption = None,
    seed: Seed = 0,
    search: SearchOption = None,
    size: SizeOption = None,
    invariant: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="deterministic or batch. May be repeated.")
    ] = None,
    tf32: Annotated[bool, typer.Option("--tf32", help="Allow TF32 in float32 products.")] = False,
    rival: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE:FUNCTION", help="Time it against this too, or 'compile'. May be repeated."),
    ] = None,
    min_speedup: MinSpeedup = None,
    as_json: Json = False,
    csv: CsvOption = None,
    python: Python = None,
) -> None:
    """Say whether a kernel is right, and how much faster it is than its baseline."""
    from opgauge.records import Report
    from opgauge_cli.terminal import print_found, print_lines, print_report, progress_bar
    from opgauge_runner import check as checking

    outputs = Outputs(csv=csv)
    outputs.check()
    try:
        with stopped_by_signals() as is_stopped, progress_bar() as progress:
            report = checking.check(
                candidate,
                baseline,
                shapes=[case for text in shapes or () for case in _shapes(text)],
                examples=examples,
                workloads=workloads,
                overrides=_assignments("--set", sizes),
                init=_assignments("--init", init),
                framework=framework,
                device=device,
                dtype=dtype,
                only=only.value if only else None,
                seed=seed,
                search=search,
                sizes=sizes_of(size),
                invariants=invariant or (),
                tf32=tf32,
                rivals=_rivals(rival or []),
                min_speedup=min_speedup,
                progress=progress,
                found=print_found,
                is_stopped=is_stopped,
            )
    except OpgaugeError as error:
        report = Report(verdict="error", reason=str(error).encode(errors="replace").decode())
        outputs.write_table(report)
        if as_json:
            print_report(report, as_json=True)
        else:
            typer.echo(f"{_WORDS['error']}  {harmless(candidate)}")
        raise
    if as_json:
        print_report(report, as_json=True)
    else:
        print_lines(_lines(report, candidate))
    outputs.write_table(report)
    raise typer.Exit(report.exit_status)


def _lines(report: "Report", candidate: str) -> Iterator["Line"]:
    from opgauge.reporting.table import tables_of
    from opgauge.reporting.table_cells import speedup_text
    from opgauge.reporting.text import report_lines
    from opgauge_cli.terminal import width

    first, *rest = report_lines(report, width())
    mean = next((each.mean for each in tables_of(report)), None)
    speed = f": speedup over the baseline {speedup_text(mean)}" if mean else ""
    word = "NOT FAST ENOUGH" if report.verdict == "failed" and not report.findings else _WORDS[report.verdict]
    yield first._replace(text=f"{word}  {candidate}{speed}")
    limits = {
        each.limit: each.limit.removeprefix("sizes: {").removesuffix("}").replace(": ", "=", 1)
        for each in report.findings
        if each.limit
    }
    for line in rest:
        limit = next((each for each in limits if line.text.endswith(each)), None)
        yield (
            line._replace(text=f"  If the kernel is not meant for such sizes, add --size '{limits[limit]}'")
            if limit
            else line
        )


def _shapes(text: str) -> list[Any]:
    """One list of shapes for each case."""
    if re.fullmatch(r"\s*\w+([,\s]+\w+)*\s*", text):  # an x parts the axes, so no name can hold one here
        return [
            [[int(each) if each.isdigit() else each for each in shape.split("x")] for shape in re.findall(r"\w+", text)]
        ]
    quoted = re.sub(r"\b[A-Za-z_]\w*", lambda name: repr(name[0]), text)
    value = inner = _literal(quoted, f"--shapes takes shapes such as 64x512,512 or [[64, 512], [512]], not {text!r}")
    depth = 0
    while isinstance(inner, list | tuple):
        depth, inner = depth + 1, inner[0] if inner else None
    for _ in range(3 - depth):
        value = [value]
    return list(value)


def _rivals(texts: list[str]) -> dict[str, str]:
    found = {}
    for text in texts:
        name, _, path = ("compile=compile" if text == "compile" else text).partition("=")
        if not path:
            raise OpgaugeError(f"--rival takes 'compile', or a name and a function as in old=file.py:run, not {text!r}")
        if name in found:
            raise OpgaugeError(f"--rival names {name!r} twice")
        found[name] = path
    return found


def _assignments(option: str, texts: list[str] | None) -> dict[str, Any]:
    found = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        found[name] = _literal(value, f"{option} takes a name and a Python value, as in batch_size=16, not {text!r}")
    return found


def _literal(text: str, complaint: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise OpgaugeError(complaint) from None
