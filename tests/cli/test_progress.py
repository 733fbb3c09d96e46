from itertools import count

from opgauge_cli.terminal import ProgressLines


def test_a_log_gets_a_line_for_each_stage_and_then_fewer_and_fewer(capsys):
    progress = ProgressLines(count().__next__)  # a second for each call
    for done in range(3600):
        progress("Accuracy", done, 3600)
    progress("Building", 0, 0)
    lines = capsys.readouterr().err.splitlines()
    assert lines[:2] == ["Accuracy...", "Accuracy: 5 of 3,600, after 6 s"]
    assert lines[-1] == "Building..."
    assert 60 < len(lines) < 100
