from model_repositories import ZOO, suite_of_models, switch, zoo_repository
from opgauge_runner.bisection.bisect import bisect
from opgauge_runner.job import Job
from opgauge_runner.progress import silent


def test_bisection_gives_each_layer_its_own_culprit(repository):
    suite = suite_of_models("with_history", more="gradients: false\n")
    good = repository.commit(suite=suite, files={"zoo.py": ZOO, **switch(False)})
    early = repository.commit(files=switch(["early"]))
    late = repository.commit(files=switch(["early", "late"]))
    result = bisect(Job(late, good, str(repository.path)), 10, silent)
    assert [(each.commit, each.findings[0].layers) for each in result.culprits] == [
        (early, ["blocks.0.attn.q"]),
        (late, ["blocks.1.norm2"]),
    ]


def test_a_slowdown_names_the_layer_that_grew_and_every_layer_has_its_time(tmp_path):
    report = zoo_repository(tmp_path / "models", suite_of_models("slow_layer", checks="latency")).compare()
    (finding,), (case,) = report.findings, report.cases
    assert (finding.kind, finding.layers) == ("latency", ["blocks.1.mlp.1"])
    assert [cause.name for cause in case.latency.causes] == ["blocks.1.mlp.1"]
    assert [each.name for each in case.latency.layers][:4] == ["", "embed", "blocks.0", "blocks.0.norm1"]
    assert max(case.latency.layers, key=lambda each: each.head_seconds).name == "blocks.1.mlp.1"
