"""Whether the time to write a report as one HTML file grows only as its number of cases does.

Reports of 1,000 to 100,000 unchanged cases are written in one process. The figure is the processor time for a case,
over that in the smallest report.
"""

import time

from opgauge.records import Accuracy, CaseResult, Report, Score
from opgauge_dashboards.report_file import report_html


def seconds_for(count: int) -> float:
    score = Score(within_tolerance=True, max_error=1, outputs=512)
    accuracy = Accuracy(verdict="same", base=score, head=score)
    cases = [
        CaseResult(id=f"exp/float32/{n}/normal", op="exp", dtype="float32", accuracy=accuracy) for n in range(count)
    ]
    started = time.process_time()
    report_html(Report(verdict="passed", cases=cases), {}, {})
    return time.process_time() - started


def main() -> None:
    seconds_for(10)  # compiles the templates
    times = {count: seconds_for(count) for count in (1000, 10_000, 100_000)}
    for count, seconds in times.items():
        print(f"{count:>7,} cases  {seconds:5.2f} s  {seconds / count / (times[1000] / 1000):.2f}")


if __name__ == "__main__":
    main()
