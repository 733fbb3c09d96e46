"""`modes: [graph]` on a simulated device, and the CUDA graphs of torch.compile."""

import shutil

import torch

import simulated_chip
import simulated_graphs
from opgauge_runner.probe.backends.torch_graphs import replayed
from repositories import opgauge, strict_json

KERNELS = """
    import torch
    def plain(x): return x / x.abs().max()
    def right(x): return x / x.abs().amax()
    def waiting(x): return x / x.abs().max().item()
    def stale(x): return x / float(abs(x.numpy()).max())
    total = torch.zeros(())
    def uncleared(x):
        total.numpy()[...] = 0  # outside the graph, as a memset on another stream is
        return x / total.add_(x.abs().max())

    class Overwritten(torch.Tensor):  # as torch._inductor.cudagraph_trees leaves an output
        @classmethod
        def __torch_function__(cls, *arguments, **keywords):
            raise RuntimeError("accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run.")

    outputs = []
    def recycling(x):
        for each in outputs:
            each.__class__ = Overwritten
        outputs[:] = [plain(x)]
        return outputs[0]
"""


def verdicts(repository, framework, mode, *names):
    entry = "baseline: kernels:plain, shapes: [[[4, 8]]], input_classes: [normal], dtypes: [float32]"
    kernels = "".join(f"  {name}: {{call: kernels:{name}, {entry}}}\n" for name in names)
    repository.commit(KERNELS, f"framework: {framework}\nmodes: [{mode}]\nsearch: false\nkernels:\n{kernels}")
    return strict_json(opgauge("run", "--json", "--only", "accuracy", cwd=repository.path).stdout)


def test_a_replay_on_new_inputs_shows_what_the_host_worked_out(repository, tmp_path, monkeypatch):
    simulated_chip.announce(tmp_path / "packages", "graphs", "simulated_graphs:GraphsBackend")
    shutil.copy(simulated_graphs.__file__, tmp_path / "packages")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    report = verdicts(repository, "graphs", "graph", "right", "waiting", "stale", "uncleared")
    found = {each["op"]: each["summary"] for each in report["findings"]}
    assert found.keys() == {"waiting", "stale", "uncleared"}
    assert found["waiting"] == "waiting float32: raises on ordinary inputs in graph mode"
    assert {case["accuracy"]["verdict"] for case in report["cases"] if case["op"] == "right"} == {"passed"}


def test_a_timed_graph_is_captured_once():
    calls, x = [], torch.ones(3)
    call = replayed(lambda x: calls.append(1) or 2 * x, simulated_graphs.cuda, timed=True)
    assert call(x).tolist() == [2, 2, 2]
    assert (call(x.fill_(4)).tolist(), len(calls)) == ([8, 8, 8], 2)


def test_the_real_torch_has_what_is_simulated():
    assert all(hasattr(torch.cuda, name) for name in vars(simulated_graphs.cuda))


def test_an_output_that_torch_compile_takes_back_is_no_fault_and_a_cpu_has_no_graphs(repository):
    report = verdicts(repository, "torch", "eager, graph", "recycling")
    assert report["verdict"] == "passed", report["findings"]
    assert "only a CUDA device has graphs" in report["coverage"][0]["reason"]
