"""Other tools' results. The files here are made up, in the shapes that the tools write."""

import json
import math
from functools import partial
from pathlib import Path

import pytest

from opgauge.errors import OpgaugeError
from opgauge_cli.importing import import_files
from opgauge_service.importers.reading import read_results
from repositories import opgauge
from service.samples import TOKEN, assert_problem

SHA = "a" * 40


def pytest_benchmark(median=2e-6, commit=SHA, day=1):
    return {
        "machine_info": {"node": f"ci-{day}", "cpu": {"brand_raw": "Some CPU", "count": 4}},
        "commit_info": {"id": commit, "time": f"2025-01-{day:02}T12:00:00+01:00"},
        "benchmarks": [
            {"name": "test_exp[8]", "fullname": "b.py::test_exp[8]", "stats": {"median": median, "mean": 1}}
        ],
    }


def google(*rows):
    return {"context": {"date": "2025-01-01 10:00:00", "host_name": "lab"}, "benchmarks": list(rows)}


def row(name, time, unit="ns", **more):
    return {"name": name, "real_time": time, "cpu_time": 1, "time_unit": unit, **more}


def aggregate(name, statistic, time):
    return row(f"{name}_{statistic}", time, run_name=name, run_type="aggregate", aggregate_name=statistic)


def asv(results, **more):
    return {"commit_hash": SHA, "date": 1.7e12, "params": {"machine": "lab"}, "results": results, **more}


def read(document):
    return read_results(json.dumps(document).encode())


def test_google_benchmarks_runs_and_aggregates():
    results = read(
        google(
            *(row("BM_a/8", time, "us") for time in (1, 9, 2)),
            aggregate("BM_a/8", "mean", 4000),
            aggregate("BM_a/8", "cv", 0.5),
            *(aggregate("BM_b", statistic, time) for statistic, time in (("mean", 7), ("median", 5), ("stddev", 1))),
            row("BM_reduce_mean", 3, "ms"),
            *(row(name, 4) for name in ("BM_old", "BM_old_mean", "BM_old_stddev")),
            {"name": "BM_a_BigO", "run_name": "BM_a", "aggregate_name": "BigO"},
            row("BM_broken", 0, error_occurred=True),
            row("BM_absent", 0, skipped=True),
        )
    )
    assert results.seconds == {"BM_a/8": 2e-6, "BM_b": 5e-9, "BM_reduce_mean": 3e-3, "BM_old": 4e-9}
    assert results.skipped == {"BM_broken": "it failed", "BM_absent": "it was skipped"}


@pytest.mark.parametrize("version", [1, 2])
def test_asvs_grid_runs_with_its_last_parameter_fastest(version):
    entry = [[1, 2, None, math.nan], [["8", "9"], ["'a'", "'b'"]]]
    stored = entry if version == 2 else dict(zip(["result", "params"], entry, strict=True))
    columns = {"result_columns": ["result", "params", "version"]} if version == 2 else {}
    results = read(asv({"S.time_it": stored, "S.mem_it": 344}, version=version, **columns))
    assert results.seconds == {"S.time_it(8, 'a')": 1, "S.time_it(8, 'b')": 2}
    assert list(results.skipped.values()) == ["it failed", "it was skipped", "it is no timing"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,time\n", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "no result file"),
        ({"version": 2, "time_it": {"param_names": []}}, "list of benchmarks"),
        (google(row("BM_a", 1, "days")), r"benchmarks\.0\.time_unit"),
        (google(row("BM_\0", 1)), "printable"),
        (asv({"time_it": {"result": [1], "params": [["8", "9"]]}}), "1 results for 2 combinations"),
        (pytest_benchmark("fast"), r"benchmarks\.0\.stats\.median"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_will_not_do_says_why(content, message):
    with pytest.raises(OpgaugeError, match=message):
        read_results((content if isinstance(content, str) else json.dumps(content)).encode())


def test_the_same_results_are_stored_once_however_they_were_saved(http, client, project):
    path = f"/api/v1/projects/{project}/imports"
    first = http.post(path, json=pytest_benchmark())
    resaved = json.dumps(pytest_benchmark(), indent=4).replace("\n", "\r\n")
    again = [http.post(path, content=resaved.encode(encoding)) for encoding in ("utf-8-sig", "utf-16")]
    assert [reply.status_code for reply in (first, *again)] == [201, 200, 200]
    (run,) = client.runs(project)
    (case,) = client.report(run.id).cases
    assert (run.head, case.id, case.op, case.latency.head.seconds) == (SHA, "b.py::test_exp[8]", "test_exp", 2e-6)


def test_what_cannot_be_placed_is_refused(http, browser, project):
    path = f"/api/v1/projects/{project}/imports"
    assert "does not name its commit" in http.post(path, json=google(row("BM_a", 1))).json()["detail"]
    assert "not the hash" in http.post(path, json=pytest_benchmark(), params={"commit": "main"}).json()["detail"]
    assert "no timing" in http.post(path, json=asv({"time_it": None})).json()["detail"]
    assert browser.post(path, json=pytest_benchmark()).status_code == 401


def test_a_folder_of_old_results_becomes_a_history_with_its_change_point(served, http, project, tmp_path, monkeypatch):
    commits = [f"{day:02}" * 20 for day in range(1, 21)]
    for day, commit in enumerate(commits, 1):
        median = (1e-3 if day <= 12 else 1.3e-3) * (1 + 0.01 * math.sin(day))
        # Not named in the order of their commits.
        (tmp_path / f"{day * 7 % 20}.json").write_text(json.dumps(pytest_benchmark(median, commit, day)))
    (tmp_path / "1-torn.json").write_text('{"benchmarks": [')
    monkeypatch.setenv("OPGAUGE_TOKEN", TOKEN)
    done = opgauge("import", tmp_path, "--url", served.url, "--project", project)
    assert (done.returncode, done.stdout.count("stored 1 timing")) == (2, 20)
    assert "1-torn.json: the file is not JSON" in done.stderr
    reply = http.get(f"/api/v1/projects/{project}/history", params={"case": "b.py::test_exp[8]"})
    (series,) = reply.json()["items"]
    assert [point["commit"] for point in series["points"]] == commits
    assert [point["commit"] for point in series["change_points"]] == [commits[12]]


def test_the_command_resolves_a_ref_and_orders_commits_of_one_date(served, client, project, repository, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z")
    older = repository.commit(files={"out.json": json.dumps(google(row("BM_a", 1)))})
    sha = repository.commit()
    monkeypatch.setenv("OPGAUGE_TOKEN", TOKEN)
    arguments = ["--url", served.url, "--project", project, "--machine", "rack 2", "--json", "--commit"]
    reply = json.loads(opgauge("import", "out.json", *arguments, "HEAD", cwd=repository.path).stdout)
    assert (reply["commit"], reply["machine"], reply["seconds"]) == (sha, "rack 2", {"BM_a": 1e-9})
    opgauge("import", "out.json", *arguments, "HEAD~", cwd=repository.path)
    (series,) = client.history(project, "BM_a")
    assert [point.commit for point in series.points] == [older, sha]
    assert series.points[1].subject == repository.git("log", "-1", "--format=%s") != ""


def imported(http, project, document, **parameters):
    return http.post(f"/api/v1/projects/{project}/imports", json=document, params=parameters).raise_for_status().json()


@pytest.mark.parametrize("hashes", [(SHA, SHA[:8]), (SHA[:8], SHA), (SHA[:7], SHA[:12], SHA, SHA[:7])])
def test_a_short_hash_and_the_full_one_are_one_commit(http, client, project, hashes):
    replies = [imported(http, project, google(row("BM_a", 1)), commit=sha) for sha in hashes]
    assert [reply["created"] for reply in replies] == [True] + [False] * (len(hashes) - 1)
    assert [point.commit for point in client.history(project, "BM_a")[0].points] == [SHA]


def test_a_short_hash_of_two_commits_is_refused(http, project):
    for sha in (SHA, "a" * 39 + "b"):
        imported(http, project, google(row("BM_a", 1)), commit=sha)
    reply = http.post(f"/api/v1/projects/{project}/imports", json=google(row("BM_a", 1)), params={"commit": SHA[:8]})
    assert "several commits" in reply.json()["detail"]


def test_a_date_that_is_given_replaces_the_one_before_and_the_files_does_not(http, client, project):
    for parameters in ({"date": "2020-01-01"}, {"date": "2021-01-01"}, {}):
        imported(http, project, pytest_benchmark(), **parameters)
    assert client.history(project, "b.py::test_exp[8]")[0].points[0].committed_at.year == 2021


def test_a_workers_commit_takes_over_a_short_import_and_keeps_gits_date(lab):
    head = lab.commit()
    send = partial(lab.http.post, f"/projects/{lab.name}/imports", json=google(row("BM_a", 1)))
    send(params={"commit": head[:8]}).raise_for_status()
    lab.push(lab.first, head)
    lab.settle()
    reply = send(params={"commit": head[:8], "date": "2001-01-01"}).json()
    assert (reply["commit"], reply["created"]) == (head, False)
    assert "date was not changed" in reply["remarks"][0]
    assert [(each.commit, each.position) for each in lab.client.history(lab.name, "BM_a")[0].points] == [(head, 2)]


def test_a_side_branchs_results_stay_out_of_the_history(served, client, project, repository, monkeypatch, capsys):
    on_main = repository.commit(files={"main.json": json.dumps(pytest_benchmark(commit=None))})
    repository.git("switch", "--create", "topic")
    aside = repository.commit()
    repository.write(files={"topic.json": json.dumps(pytest_benchmark(commit=aside))})
    monkeypatch.setenv("OPGAUGE_TOKEN", TOKEN)
    monkeypatch.chdir(repository.path)
    for file, commit in (("main.json", "main"), ("main.json", "HEAD"), ("topic.json", None)):
        import_files([Path(file)], served.url, project, commit, None, as_json=False)
    assert capsys.readouterr().out.count("not on the default branch") == 2
    assert [each.commit for each in client.history(project, "b.py::test_exp[8]")[0].points] == [on_main]


def test_a_dirty_tree_and_complexity_fits_are_remarked_on(http, client, project):
    dirty = pytest_benchmark()
    dirty["commit_info"]["dirty"] = True
    reply = imported(http, project, dirty)
    assert "uncommitted changes" in reply["remarks"][0]
    assert reply["remarks"][0] in client.report(reply["run"]["id"]).notes
    fit = {"name": "BM_a_BigO", "run_name": "BM_a", "aggregate_name": "BigO"}
    assert "1 complexity fit" in imported(http, project, google(row("BM_a", 1), fit), commit=SHA)["remarks"][0]


def test_an_edited_asv_benchmark_starts_anew_and_a_matrix_may_be_a_parameter(http, client, project):
    for day in range(10):
        entry = [[1 + (day >= 5)], [["array([[1, 2],\n       [3, 4]])"]], "old" if day < 5 else "new"]
        document = asv({"time_it": entry}, version=2, result_columns=["result", "params", "version"])
        imported(http, project, document | {"commit_hash": f"{day}" * 40}, position=day + 1)
    (series,) = client.history(project, "time_it(array([[1, 2], [3, 4]]))")
    assert (len(series.points), series.change_points) == (10, [])
    assert [(mark.commit, mark.kind) for mark in series.marks] == [("5" * 40, "method")]


def test_a_file_of_another_commit_is_refused_and_a_wrong_import_can_be_removed(http, client, project):
    def times():
        return [point.seconds for series in client.history(project, "b.py::test_exp[8]") for point in series.points]

    refused = http.post(f"/api/v1/projects/{project}/imports", json=pytest_benchmark(), params={"commit": "b" * 40})
    assert_problem(refused, 422, f"measured at {SHA[:12]}, not at {'b' * 12}")
    right, wrong = (imported(http, project, pytest_benchmark(median)) for median in (1, 2))
    assert (times(), wrong["remarks"][0].endswith(f"opgauge runs remove {wrong['run']['id']}")) == ([2], True)
    client.remove_import(wrong["run"]["id"])
    assert times() == [1]
    assert http.post(f"/runs/{right['run']['id']}/remove").status_code == 303
    assert (times(), list(client.runs(project))) == ([], [])
    assert imported(http, project, pytest_benchmark(2))["run"]["id"] > wrong["run"]["id"]
    assert_problem(http.delete(f"/api/v1/runs/{client.submit(project, 'main').id}"), 409, "not imported")


def test_a_commit_that_was_measured_on_a_branch_is_placed_by_its_import_from_main(lab, monkeypatch, capsys):
    lab.repository.git("switch", "--create", "topic")
    lab.request(head := lab.commit())
    lab.settle()
    lab.repository.git("switch", "--force-create", "main")
    lab.repository.write(files={"out.json": json.dumps(google(row("BM_a", 1)))})
    monkeypatch.setenv("OPGAUGE_TOKEN", TOKEN)
    monkeypatch.chdir(lab.repository.path)
    import_files([Path("out.json")], lab.served.url, lab.name, "HEAD", None, as_json=False)
    assert "not on the default branch" not in capsys.readouterr().out
    assert [(each.commit, each.position) for each in lab.client.history(lab.name, "BM_a")[0].points] == [(head, 2)]
