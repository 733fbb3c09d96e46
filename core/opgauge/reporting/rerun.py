"""The command that measures one case of a report again."""

import shlex

from opgauge.records import Report


def rerun_command(case_id: str, report: Report) -> str | None:
    """None for a working tree, which nobody else has."""
    sides = [side for side in (report.base, report.head) if side]
    if not sides or any(side.snapshot for side in sides):
        return None
    names = [side.commit[:12] if side.commit else side.name for side in sides]
    return shlex.join(["opgauge", "compare" if report.base else "run", *names, "-k", case_id])
