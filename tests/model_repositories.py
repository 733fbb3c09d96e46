"""Repositories of the small models in model_zoo.py."""

import json
from pathlib import Path

from repositories import Repository

ZOO = Path(__file__).with_name("model_zoo.py").read_text()


def suite_of_models(*names, checks="accuracy", more="", **entries):
    """`names` are not searched. `entries` give further keys, and may have another function as their `load`."""
    entries = {**{name: {"search": False} for name in names}, **entries}
    models = "".join(f"  {name}: {json.dumps({'load': f'zoo:{name}', **own})}\n" for name, own in entries.items())
    return f"framework: torch\nchecks: [{checks}]\n{more}models:\n{models}"


def switch(changed):
    return {"switch.py": f"CHANGED = {changed!r}\n"}


def zoo_repository(path, suite, head_suite=None):
    """Two commits: the second changes every model as its function says."""
    repository = Repository(path)
    repository.commit(suite=suite, files={"zoo.py": ZOO, **switch(False)})
    repository.commit(suite=head_suite, files=switch(True))
    return repository


def blamed(report):
    return {finding.op: finding.layers for finding in report.findings}
