"""A project's overview, the queue and lists, read over HTTP on both databases."""

import re

from dashboards.browsing import link_to, text_of
from service.lab import EXP, SOFTMAX, SUM
from service.samples import ON_BOTH_DATABASES, claimed, eventually, finished_run, regressed_report

pytestmark = ON_BOTH_DATABASES


def test_each_empty_page_tells_the_next_command(http, project):
    assert "opgauge worker --url" in http.get("/hardware").text
    commands = {"": "submit", "/runs": "submit", "/findings": "submit", "/matrix": "submit", "/history": "backfill"}
    for page, command in commands.items():
        text = text_of(http.get(f"/projects/{project}{page}").text)
        assert re.search(f"opgauge {command} .*--url {http.base_url} --project {project}", text)


def test_an_open_run_says_who_has_it_or_what_it_waits_for(client, http, project):
    assert "--label npu" in http.get(client.submit(project, "topic", hardware="npu").url).text
    run = client.submit(project, "topic")
    claimed(client, "lab-3")
    assert "lab-3 is measuring it" in text_of(http.get(run.url).text)
    assert re.search(f"Queue .* Run {run.id} .* on lab-3", text_of(http.get(f"/projects/{project}").text))
    assert f"Measuring Run {run.id}" in text_of(http.get("/hardware").text)


def test_a_list_of_runs_says_what_each_found(client, http, project):
    run = finished_run(client, project, regressed_report())
    for address in ("/", f"/?project={project}", f"/projects/{project}/runs?result=regressed"):
        text = text_of(http.get(address).text)
        assert (
            f"regressed Run {run.id}: Skip the maximum main → topic · submitted · softmax accuracy, exp latency"
            in text.replace(f"{project} · ", "")
        )
    assert "No run matches" in http.get(f"/projects/{project}/runs?result=passed").text


def test_an_idle_queue_goes_on_looking_and_says_why_a_job_waits(client, http, project):
    assert "data-live" in http.get("/hardware").text
    client.submit(project, "topic", hardware="tpu")
    eventually(lambda: "No worker named or labelled 'tpu' is registered" in text_of(http.get("/hardware").text))


def test_health_names_its_commit_and_hardware_and_a_delivery_its_present_state(lab, http):
    judged = lab.push_commit()
    lab.push(judged, newest := lab.commit())
    lab.client.cancel(lab.runs()[-1].id)
    lab.settle()
    text = text_of(http.get(f"/projects/{lab.name}").text)
    assert f"is not fully judged The newest commit, {newest[:8]}, has not been judged" in text
    assert re.search(f"Judged up to {judged[:8]} .*, in run {lab.runs()[0].id} on Example CPU", text)
    assert re.search("Deliveries cancelled .* judged ", text_of(http.get(f"/projects/{lab.name}/settings").text))


def test_each_count_of_findings_opens_as_many(lab, http):
    lab.push_commit({EXP: 8, SOFTMAX: 8, SUM: 2})
    lab.client.mute(lab.name, "2999-01-01", op="sum")
    page = http.get(f"/projects/{lab.name}").text
    assert "has 2 open regressions" in text_of(page) and "Open findings 2" in text_of(page)
    assert [http.get(link_to(page, text)).text.count("got worse") for text in ("All findings", "1 muted")] == [2, 1]
