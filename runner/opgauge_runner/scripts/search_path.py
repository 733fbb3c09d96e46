"""Lets a script that is run in a checkout import what the probe imported."""

from opgauge_runner.revisions.preparation import Prepared

PLACE = "sys.path.append(os.getcwd())"  # every script has this line before it imports the code under test


def with_search_path(script: str, prepared: Prepared) -> str:
    own = [str(prepared.as_from_root(folder)) for folder in prepared.import_folders if folder.is_dir()] or ["."]
    folders = f"map(os.path.abspath, {own!a})"
    is_installed = prepared.installs or prepared.root is None
    if is_installed:
        lines = [f"sys.path += {folders}  # after the installed package, which has to be built from this checkout"]
    else:
        lines = [f"sys.path[:0] = {folders}  # before any installed copy"]
    if prepared.has_unversioned_files:
        at = "len(sys.path)" if is_installed else len(own)
        lines.append(f"sys.path.insert({at}, {str(prepared.beside_suite)!a})  # the suite file's folder")
    if settings := dict(prepared.environment.settings):
        lines.append(f"os.environ.update({settings!a})")
    return script.replace(PLACE, "\n".join(lines), 1)
