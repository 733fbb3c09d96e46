"""The commands that programs have imported from here since the first release."""

from opgauge_cli.commands.runs import submit
from opgauge_cli.commands.serve import serve
from opgauge_cli.commands.worker import worker

__all__ = ["serve", "submit", "worker"]
