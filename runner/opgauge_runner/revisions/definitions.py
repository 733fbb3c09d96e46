"""Whether a function that a suite names was edited between two revisions."""

import ast
from pathlib import Path

from opgauge_runner.revisions.preparation import Prepared


def is_edited(path: str, base: Prepared, head: Prepared, *, beside: str) -> bool:
    """Any edit of its file counts, unless that file holds the kernel `beside` too."""
    module, _, name = path.partition(":")
    before, after = (_source(side, module) for side in (base, head))
    if before is None or after is None or before == after:
        return before != after
    return module != beside.partition(":")[0] or _definition(before, name) != _definition(after, name)


def _source(prepared: Prepared, module: str) -> bytes | None:
    relative = Path(module) if module.endswith(".py") else Path(*module.split("."))
    folders = filter(None, [*prepared.import_folders, prepared.beside_suite])
    files = (folder / each for folder in folders for each in (relative.with_suffix(".py"), relative / "__init__.py"))
    return next((file.read_bytes() for file in files if file.is_file()), None)


def _definition(source: bytes, name: str) -> list[str]:
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return []
    return [ast.dump(each) for each in statements if getattr(each, "name", None) == name.partition(".")[0]]
