"""Results that the lab's own worker cannot give."""

from opgauge.api.jobs import JobOptions
from opgauge.records import Accuracy, CaseResult, Report, Revision, Score
from opgauge_runner.job import Job
from opgauge_runner.progress import silent
from opgauge_runner.worker.artifacts import artifacts_for
from service.samples import HARDWARE, claimed

NAN, SLOW = "softmax/float32/256x67/large", "exp/float32/2000x256/timed"
OTHER = HARDWARE.model_copy(update={"fingerprint": "77aa", "accelerator": "Example NPU"})
FINE = Score(within_tolerance=True, max_error=1, outputs=9)
RAISES = Score(within_tolerance=False, fault="exception", symptom="raises ValueError")
ALL_NAN = Score(within_tolerance=False, max_error=0, outputs=9, wrong_kind=9, fault="nonfinite", symptom="NaN")


def scored(case, score):
    accuracy = Accuracy(verdict="passed" if score.within_tolerance else "failed", head=score)
    return CaseResult(id=case, op=case.partition("/")[0], dtype="float32", accuracy=accuracy)


def rerun(lab, cases, *, worker="bench", checks=None, verdict=None, findings=()):
    """A run of the newest commit alone, with these results."""
    head = lab.repository.git("rev-parse", "HEAD")
    run = lab.client.submit(lab.name, head, checks=checks)
    fails = any(each.accuracy and each.accuracy.verdict == "failed" for each in cases)
    verdict = verdict or ("failed" if fails else "passed")
    report = Report(verdict=verdict, head=Revision(name=head, commit=head), hardware=HARDWARE, cases=cases)
    report = report.model_copy(update={"repository": str(lab.repository.path), "findings": list(findings)})
    options = JobOptions(reproducers=False)
    artifacts = artifacts_for(Job(head, None, str(lab.repository.path)), options, report, silent)
    lab.client.deliver(claimed(lab.client, worker), report, {}, artifacts)
    lab.client.wait(run.id)
    lab.settle()
    return run
