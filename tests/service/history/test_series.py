"""A case's history, and the steps in it."""

import numpy as np
import pytest

from opgauge.records import CaseResult, Latency, Report, Revision, Timing
from opgauge_service.history.change_points import find_shifts
from opgauge_service.store import imports, projects
from repositories import opgauge
from service.lab import EXP, SUM
from service.samples import HARDWARE, TOKEN


def noisy(levels, draw, noise=0.02):
    """With a busy moment now and then."""
    return (
        np.array(levels)
        * np.exp(draw.normal(0, noise, len(levels)))
        * np.where(draw.random(len(levels)) < 0.03, 1.6, 1)
    )


@pytest.mark.parametrize("length", [12, 60, 300])
def test_noise_and_outliers_are_seldom_taken_for_a_step(length):
    draw = np.random.default_rng(0)
    assert sum(bool(find_shifts(noisy([1.0] * length, draw))) for _ in range(200)) <= 4


def test_steps_up_and_down_are_found_where_they_are():
    draw = np.random.default_rng(0)
    found = [
        [shift.start for shift in find_shifts(noisy([1.0] * 30 + [1.1] * 20 + [0.9] * 10, draw))] for _ in range(100)
    ]
    assert sum(len(each) == 2 and abs(each[0] - 30) <= 1 and abs(each[1] - 50) <= 1 for each in found) >= 93
    assert find_shifts([1.0] * 40) == find_shifts([1.0] * 20 + [1.01] * 20) == []


def test_history_follows_first_parents_for_each_machine_and_marks_what_else_changed(lab):
    lab.repository.git("switch", "--create", "topic")
    aside = lab.commit()
    lab.request(aside)
    lab.repository.git("switch", "main")
    lab.repository.git("merge", "--no-ff", "topic", "--message", "Merge topic")
    merge = lab.repository.git("rev-parse", "HEAD")
    upgraded, rescored = lab.commit({EXP: 2}), lab.commit()
    lab.software, lab.method = {"numpy": "2.3"}, 2
    lab.push(upgraded, rescored)  # judged before the commits that it follows
    lab.settle()
    lab.method = 1
    lab.push(merge, upgraded)
    lab.settle()
    lab.software = {"numpy": "2.2"}
    lab.push(lab.first, merge)
    lab.settle()
    lab.hardware = HARDWARE.model_copy(update={"fingerprint": "other"})
    lab.client.submit(lab.name, rescored)
    lab.settle()

    usual, other = lab.client.history(lab.name, EXP)
    assert [(each.commit, each.max_error) for each in usual.points] == [
        (lab.first, 1),
        (merge, 1),
        (upgraded, 2),
        (rescored, 2),
    ]
    marks = [(each.commit, each.text) for each in usual.marks]
    assert marks == [(upgraded, "numpy 2.2 → 2.3"), (rescored, "method 1 → method 2")]
    assert (other.fingerprint, len(other.points)) == ("other", 1)
    assert [each.commit for each in lab.client.history(lab.name, EXP, limit=1)[0].points] == [rescored]
    assert lab.http.get(f"/projects/{lab.name}/cases?containing=timed").json()["items"] == [SUM]


@pytest.mark.parametrize(
    ("old", "new", "keys", "is_renamed"),
    [
        ("glu", "swiglu", "reference: 'r:f', shapes: [[[9]]]", True),
        ("tanh", "fast_tanh", "op: tanh", True),
        ("tanh", "sin", "", False),
    ],
)
def test_a_renamed_kernel_keeps_its_history(lab, old, new, keys, is_renamed):
    def suite(name):
        return f"framework: numpy\nkernels:\n  {name}: {{call: 'k:{name}', {keys}}}\n"

    lab.levels[f"{old}/float32/9/normal"] = 2
    before = lab.push_commit(suite=suite(old))
    lab.levels[f"{new}/float32/9/normal"] = lab.levels.pop(f"{old}/float32/9/normal")
    after = lab.push_commit(suite=suite(new))
    (series,) = lab.client.history(lab.name, f"{new}/float32/9/normal")
    assert [each.commit for each in series.points] == [before] * is_renamed + [after]
    assert [(each.kind, each.text) for each in series.marks] == [("rename", f"{old} → {new}")] * is_renamed
    assert [each.op for each in series.points] == [old] * is_renamed + [new]
    tiles = lab.http.get(f"{lab.served.url}/projects/{lab.name}/history").text
    assert (f'op={old}"' in tiles, f'op={new}"' in tiles) == (not is_renamed, True)


def test_a_backfill_is_made_once_and_shows_a_change_point_but_opens_no_finding(lab, monkeypatch):
    monkeypatch.setenv("OPGAUGE_TOKEN", TOKEN)
    shas = [lab.commit({SUM: 1.3} if number == 5 else None) for number in range(10)]
    done = opgauge(
        "backfill", "main", "--last", "10", "--url", lab.served.url, "--project", lab.name, cwd=lab.repository.path
    )
    assert "10 commits" in done.stdout, done.stderr
    lab.settle()
    lab.client.backfill(lab.name, shas)
    (series,) = lab.client.history(lab.name, SUM)
    assert [each.commit for each in series.points] == shas
    assert [(each.commit, round(each.ratio, 2)) for each in series.change_points] == [(shas[5], 1.3)]
    assert (len(lab.runs()), lab.findings()) == (10, [])


def test_imported_timings_of_unknown_commits_are_kept_in_order_and_get_change_points(lab):
    shas = [f"{(number * 7) % 11:040x}" for number in range(1, 11)]
    for number, sha in [*enumerate(shas), (0, shas[0])]:
        latency = Latency(verdict="measured", head=Timing(seconds=2 if number >= 6 else 1))
        case = CaseResult(id="Suite.time_sum", op="sum", dtype="", latency=latency)
        report = Report(verdict="passed", head=Revision(name=sha, commit=sha), hardware=HARDWARE, cases=[case])
        with lab.served._service.database.writing() as session:
            project = projects.named(session, lab.name)
            imports.place(session, project.id, sha, imports.Place(), file_date=None)
            imports.store(session, project, report, str)
    (series,) = lab.client.history(lab.name, "Suite.time_sum")
    assert [each.commit for each in series.points] == shas
    assert [each.commit for each in series.change_points] == [shas[6]]


def test_neither_a_comparison_nor_the_windows_edge_moves_a_step(lab):
    shas = [lab.commit({SUM: 3} if number == 5 else {EXP: 8} if number == 1 else None) for number in range(10)]
    lab.client.backfill(lab.name, shas)
    lab.settle()
    lab.client.automate(lab.name, bisect=False)
    for base, head in ((4, 5), (0, 9)):
        lab.client.submit(lab.name, shas[head], shas[base])
    lab.settle()
    assert [each.commit for each in lab.client.history(lab.name, SUM)[0].change_points] == [shas[5]]
    points = lab.client.history(lab.name, EXP, limit=6)[0].points
    assert [(each.commit, each.max_error) for each in points] == [(sha, 8) for sha in shas[4:]]


def test_a_step_too_near_the_edge_is_not_put_on_another_commit():
    for start in range(1, 20):
        assert [shift.start for shift in find_shifts([1.0] * start + [3.0] * (20 - start))] in ([], [start])
