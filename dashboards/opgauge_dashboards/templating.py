"""The templates, with what they may call."""

import secrets
import shlex

from jinja2 import Environment, PackageLoader, StrictUndefined

from opgauge import metrics, units
from opgauge.layer_names import is_of_a_model
from opgauge.reporting.changes import change_counts, changes_summary, diff_lines, ranges_text
from opgauge.reporting.coverage import coverage_line, gap_lines
from opgauge.reporting.text import revision_label
from opgauge.verdicts.speedups import claim_text
from opgauge_dashboards import addresses, assets, wording

templates = Environment(
    loader=PackageLoader("opgauge_dashboards"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "seconds": units.format_seconds,
    "ulp": units.format_ulp,
    "quantity": units.format_quantity,
    "counted": units.counted,
    "grouped": "{:,}".format,
    "finite": lambda value: value and min(value, 1e300),  # for JSON, which has no infinity
    "coverage_line": coverage_line,
    "gap_lines": gap_lines,
    "changes_summary": changes_summary,
    "change_counts": change_counts,
    "diff_lines": diff_lines,
    "ranges_text": ranges_text,
    "claim_text": claim_text,
    "revision": revision_label,
    "shell": shlex.quote,
    "short": wording.short,
    "moment": wording.moment,
    "ago": wording.ago,
    "times": wording.times,
    "tone": wording.tone,
    "machine": wording.machine,
    "sentence": wording.sentence,
}
templates.tests["sha"] = wording.is_sha
templates.tests["of_a_model"] = is_of_a_model
templates.globals |= {
    "to": addresses,
    "asset": assets.address,
    "words": wording,
    "between": units.format_interval,
    "metrics": metrics,
    "new_key": lambda: secrets.token_hex(16),
}
