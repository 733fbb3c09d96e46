"""Repositories of the small models in model_zoo.py."""

from pathlib import Path

from repositories import Repository

ZOO = Path(__file__).with_name("model_zoo.py").read_text()


def suite_of_models(*names, checks="accuracy", baseline=None, more=""):
    beside = f", baseline: zoo:{baseline}" if baseline else ""
    models = "".join(f"  {name}: {{load: zoo:{name}{beside}}}\n" for name in names)
    return f"framework: torch\nchecks: [{checks}]\n{more}models:\n{models}"


def switch(changed):
    return {"switch.py": f"CHANGED = {changed!r}\n"}


def zoo_repository(path, suite):
    """Two commits: the second changes every model as its function says."""
    repository = Repository(path)
    repository.commit(suite=suite, files={"zoo.py": ZOO, **switch(False)})
    repository.commit(files=switch(True))
    return repository


def blamed(report):
    return {finding.op: finding.layers for finding in report.findings}
