"""The head's code with the base's tests, so that editing a test cannot hide what a commit broke."""

import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from opgauge_runner.cache import key_of, made_once
from opgauge_runner.revisions.preparation import Prepared


def with_files_of(base: Prepared, head: Prepared, names: Collection[str]) -> Prepared:
    """The head, with those files as they are in the base."""
    root, earlier = head.root, base.source.root
    assert root is not None and earlier is not None

    def make(folder: Path) -> None:
        tree = folder / "tree"
        shutil.copytree(root, tree, symlinks=True, ignore=shutil.ignore_patterns(".git"), copy_function=os.link)
        for name in names:
            (tree / name).unlink(missing_ok=True)
            if (earlier / name).is_file():
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(earlier / name, tree / name)

    tree = made_once("sources", key_of(base.key, head.key, sorted(names)), make) / "tree"
    beside = head.beside_suite
    beside = tree / beside.relative_to(root) if beside and beside.is_relative_to(root) else beside
    return replace(head, root=tree, beside_suite=beside)
