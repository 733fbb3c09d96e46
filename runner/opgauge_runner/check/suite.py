"""The small repository that stands for a check's two files: a module for each, and a suite."""

import ast
import inspect
import re
from collections.abc import Mapping
from importlib.util import decode_source
from pathlib import Path
from typing import Any, NamedTuple

import xxhash
import yaml

from opgauge.cases import input_classes
from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.suite.fields import COMPILE
from opgauge_runner.check.definition import read_definition
from opgauge_runner.probe import files

_BUILD_SECONDS = 600  # a first call may compile, and a problem may be large
_HINT = "; name a function or class, as in file.py:name"
_MODULE = '''"""Stands for {path!r}, whose digest is {digest}."""

import opgauge_files

file = opgauge_files.load({path!r}, {overrides!r})
'''


class _File(NamedTuple):
    path: Path
    name: str  # of the function or class, if one was given
    text: str
    tree: ast.Module

    @property
    def names(self) -> set[str]:
        return {name for statement in self.tree.body for name in files.bound_names(statement)}

    def module(self, overrides: Mapping[str, Any]) -> str:
        own = {name: repr(value) for name, value in overrides.items() if name in self.names}
        return _MODULE.format(path=str(self.path), overrides=own, digest=xxhash.xxh3_64_hexdigest(self.text.encode()))

    def require(self, name: str, hint: str = "") -> str:
        if name.partition(".")[0] not in self.names and "*" not in self.names:
            raise OpgaugeError(f"{self.path} defines no {name}{hint}")
        return name


def _read(given: str) -> _File:
    found = re.fullmatch(r"(.*\.py):([\w.]+)", given, re.DOTALL)
    path = Path(found[1] if found else given).expanduser()
    try:
        text = decode_source(path.read_bytes())
        return _File(path.resolve(), found[2] if found else "", text, ast.parse(text, path))
    except OSError as error:
        raise OpgaugeError(f"cannot read {path}: {error.strerror}; give file.py or file.py:name") from None
    except (SyntaxError, ValueError) as error:
        raise OpgaugeError(f"{path} is not valid Python: {error}") from None


def _framework(*sides: _File) -> str:
    imported = set()
    for node in (node for side in sides for node in ast.walk(side.tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module or ""]
            imported |= {name.partition(".")[0] for name in names}
    return next((name for name in ("torch", "jax", "numpy") if name in imported), "torch")


def write_suite(
    folder: Path,
    candidate: str,
    baseline: str,
    examples: str | None,
    workloads: Path | None,
    overrides: Mapping[str, Any],
    framework: str | None,
    device: str,
    settings: Mapping[str, Any],
    search: float | None,
) -> str:
    """Fills the folder, and returns the suite's text. `settings` are further keys of its one kernel."""
    kernel, settings = _read(candidate), {key: value for key, value in settings.items() if value}
    tf32, rivals = settings.pop("tf32", False), settings.pop("rivals", {})
    is_definition = baseline.lower().endswith(".json")
    if is_definition and (examples or settings.keys() - {"sizes", "invariants"} or framework not in (None, "torch")):
        raise OpgaugeError("a definition gives the inputs, their dtypes and the framework; use --size or --workloads")
    if workloads and not is_definition:
        raise OpgaugeError("--workloads goes with a definition, as in --baseline definition.json")

    def as_candidate(file: _File) -> tuple[dict[str, str], dict[str, Any], dict[str, Any]]:
        if not is_definition:
            return *_against_file(file, _read(baseline), examples, overrides, settings), {}
        function = file.require(file.name or "run", _HINT)
        modules, entry, more = read_definition(Path(baseline), workloads, overrides, function, device, folder)
        modules["opgauge_candidate"] = file.module({}) + modules["opgauge_candidate"]
        return modules, {**entry, **settings}, more

    modules, entry, more = as_candidate(kernel)
    framework = "torch" if is_definition else framework or _framework(_read(baseline), kernel)
    for number, (rival, path) in enumerate(rivals.items()):
        if path != COMPILE:
            own, own_entry, _ = as_candidate(_read(path))
            modules[f"opgauge_rival_{number}"] = own["opgauge_candidate"]
            path = own_entry["call"].replace("opgauge_candidate", f"opgauge_rival_{number}", 1)
        entry.setdefault("rivals", {})[rival] = path
    entry["untrusted"] = True
    for module, text in {**modules, "opgauge_files": inspect.getsource(files)}.items():
        (folder / f"{module}.py").write_text(text, encoding="utf-8")
    name = re.sub(r"\W", "_", kernel.name or kernel.path.stem, flags=re.ASCII)
    suite = {
        "framework": framework,
        "device": device,
        "tf32": tf32,
        **more,
        **({} if search is None else {"search": search}),
        "timeout": _BUILD_SECONDS if device != "cpu" else 60,
        "kernels": {name if name.isidentifier() else f"kernel_{name}": entry},
    }
    return yaml.safe_dump(suite, sort_keys=False)


def _against_file(
    kernel: _File, plain: _File, examples: str | None, overrides: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[dict[str, str], dict[str, Any]]:
    """The text of each module, and the kernel's entry."""
    for name in overrides:
        if name not in plain.names:
            raise OpgaugeError(f"{plain.path} has no top-level size to set: {unknown_name('name', name, plain.names)}")
    modules = {"opgauge_candidate": kernel.module(overrides), "opgauge_baseline": plain.module(overrides)}
    entry: dict[str, Any] = {
        "call": f"opgauge_candidate:file.{kernel.require(kernel.name or 'ModelNew', _HINT)}",
        "baseline": f"opgauge_baseline:file.{plain.require(plain.name or 'Model', _HINT)}",
        **settings,
    }
    is_problem = not plain.name or (plain.name == "Model" and {"get_inputs", "get_init_inputs"} <= plain.names)
    if is_problem:
        plain.require("get_init_inputs")
        for key, module in (("call", "opgauge_candidate"), ("baseline", "opgauge_baseline")):
            modules[module] += (
                "\n\ndef build(**keywords):\n    import opgauge_baseline\n\n"
                f"    return {entry[key].partition(':')[2]}(*opgauge_baseline.file.get_init_inputs(), **keywords)\n"
            )
            entry[key] = f"{module}:build"
        # Importing the problem must not draw from the seed under which the candidate is built.
        modules["opgauge_candidate"] += "\n\nimport opgauge_baseline\n"
        entry |= {"init": entry.get("init", {}), "share_parameters": False}
        # Its sizes, layouts and forward pass are the contract. Its inputs lie from 0 to 1 by habit alone.
        entry |= {"search": False, "layouts": False, "gradients": "own", "input_classes": list(input_classes.NAMES)}
    if examples and "shapes" in entry:
        raise OpgaugeError("give --shapes or --examples, not both")
    if examples:
        source = _read(examples if ":" in examples else f"{plain.path}:{examples}")
        if source.path != plain.path:
            modules["opgauge_examples_file"] = source.module({})
        module = "opgauge_baseline" if source.path == plain.path else "opgauge_examples_file"
        entry["examples"] = f"{module}:file.{source.require(source.name)}"
    elif "shapes" in entry:
        entry.setdefault("dtypes", "float32")
    else:
        plain.require("get_inputs", "; give the inputs with --shapes or --examples")
        modules["opgauge_baseline"] += "\n\ndef examples():\n    yield tuple(file.get_inputs()), {}\n"
        entry["examples"] = "opgauge_baseline:examples"
    return modules, entry
