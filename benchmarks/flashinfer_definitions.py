"""`opgauge check` on FlashInfer's definitions: each with its own reference as the candidate, and with a planted fault.

Give a file for the results, and definitions or folders of them, such as tests/trace/fi_trace_out in a clone of
flashinfer-ai/flashinfer. Definitions that the file has already are skipped, so a run can be stopped and resumed.
They are taken in a seeded order, so that a part of them is a fair sample. A reference that uses a name which it does
not define runs nowhere, and is counted apart.
"""

import argparse
import ast
import builtins
import json
import random
import symtable
import tempfile
import time
from collections import Counter
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge_runner.check import check, many_checks

# The last eighth of the first result is that of the element before, as after a tail that is read from a stale tile.
FAULT = """

def faulty(*arguments, **keywords):
    result = {name}(*arguments, **keywords)
    first, *rest = result if isinstance(result, tuple) else [result]
    first = first.contiguous().clone()
    flat = first.view(-1).view({{1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}}[first.itemsize])
    tail = -(-len(flat) // 8)
    flat[-tail:] = flat.roll(1)[-tail:]
    return (first, *rest) if rest else first
"""


def undefined_names(source: str) -> list[str]:
    tables = [module := symtable.symtable(source, "reference", "exec")]
    for table in tables:
        tables += table.get_children()
    used = {each.get_name() for table in tables for each in table.get_symbols() if each.is_global()}
    defined = {each.get_name() for each in module.get_symbols() if each.is_local()}
    return sorted(used - defined - vars(builtins).keys())


def outcome(candidate: str, definition: Path, search: float | None) -> dict:
    started = time.monotonic()
    try:
        report = check(candidate, definition, only="accuracy", search=search)
        verdict, why, notes = (
            report.verdict,
            report.findings[0].summary if report.findings else report.reason,
            report.notes,
        )
    except OpgaugeError as error:
        verdict, why, notes = "error", str(error), []
    return {"verdict": verdict, "why": why, "notes": notes, "seconds": round(time.monotonic() - started, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("definitions", type=Path, nargs="+")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no further definition after these")
    parser.add_argument("--search", type=float, help="seconds for each check")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    paths = [
        path for each in arguments.definitions for path in (sorted(each.rglob("*.json")) if each.is_dir() else [each])
    ]
    random.Random(0).shuffle(paths)
    ends = time.monotonic() + 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as folder, many_checks():
        for path in paths:
            source = json.loads(path.read_text()).get("reference")
            if not source or path.stem in results or time.monotonic() > ends:
                continue
            names = [each.name for each in ast.parse(source).body if isinstance(each, ast.FunctionDef)]
            name, solution = "run" if "run" in names else names[-1], Path(folder, "solution.py")
            solution.write_text(source + FAULT.format(name=name))
            arguments.results.write_text(json.dumps(results | {path.stem: [{"verdict": "stopped"}]}, indent=1))
            own = results[path.stem] = [outcome(f"{solution}:{name}", path, arguments.search)]
            own += [outcome(f"{solution}:faulty", path, arguments.search)] if own[0]["verdict"] == "passed" else []
            if own[0]["verdict"] == "error" and (undefined := undefined_names(source)):
                own[0] |= {"verdict": "its reference cannot run", "why": f"it lacks {', '.join(undefined)}"}
            print(
                path.stem,
                *(f"{each['verdict']} {each['seconds']} s {each['why']}" for each in own),
                sep=" | ",
                flush=True,
            )
            arguments.results.write_text(json.dumps(results, indent=1))
    for verdicts, count in Counter(tuple(each["verdict"] for each in own) for own in results.values()).most_common():
        print(f"{count:4} of {len(results)}: {', and with the fault '.join(verdicts)}")


if __name__ == "__main__":
    main()
