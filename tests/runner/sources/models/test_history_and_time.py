from model_repositories import ZOO, suite_of_models, switch, zoo_repository
from opgauge_runner.bisection.bisect import bisect
from opgauge_runner.job import Job
from opgauge_runner.progress import silent

NET = """
    import torch

    class Twice(torch.autograd.Function):

        @staticmethod
        def forward(ctx, x):
            return x * {0}

        @staticmethod
        def backward(ctx, gradient):
            return gradient * {0}

    class Net(torch.nn.Module):
        def forward(self, x):
            if x.ndim > 2:
                return x * {0}
            if len(x) == 1:  # which only the search tries
                return x * {0}
            return Twice.apply(x)
    def load():
        return Net(), (torch.randn(4, 8) * {0},), {{}}
"""


def test_bisection_gives_each_layer_and_a_searched_size_its_own_culprit(repository):
    suite = suite_of_models("with_history", reads_the_first_row={}, more="gradients: false\n")
    good = repository.commit(suite=suite, files={"zoo.py": ZOO, **switch(False)})
    early = repository.commit(files=switch(["early", "reads_the_first_row"]))
    late = repository.commit(files=switch(["early", "reads_the_first_row", "late"]))
    result = bisect(Job(late, good, str(repository.path)), 10, silent)
    assert [(each.commit, {one.op: one.layers for one in each.findings}) for each in result.culprits] == [
        (early, {"with_history": ["0"], "reads_the_first_row": ["2"]}),
        (late, {"with_history": ["1"]}),
    ]


def test_a_comparison_says_which_changed_lines_the_model_ran(repository):
    repository.commit(
        suite="framework: torch\nchecks: accuracy\nmodels: {net: net:load}\n", files={"net.py": NET.format(2)}
    )
    repository.commit(files={"net.py": NET.format(2.0)})
    (change,) = repository.compare().changes
    assert (change.run, change.not_run, change.unknown) == ([8, 12, 19, 22], [17], [])


def test_a_slowdown_names_the_layer_that_grew_and_every_layer_has_its_time(tmp_path):
    report = zoo_repository(tmp_path / "models", suite_of_models("slow_layer", checks="latency")).compare()
    (finding,), (case,) = report.findings, report.cases
    assert (finding.kind, finding.layers) == ("latency", ["blocks.1.mlp.1"])
    assert [cause.name for cause in case.latency.causes] == ["blocks.1.mlp.1"]
    assert [each.name for each in case.latency.layers][:4] == ["", "embed", "blocks.0", "blocks.0.norm1"]
    assert max(case.latency.layers, key=lambda each: each.head_seconds).name == "blocks.1.mlp.1"
