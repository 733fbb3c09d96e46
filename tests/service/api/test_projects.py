"""Renaming and removing a project."""

import pytest
import sqlalchemy as sa
from dbos import DBOS
from typer.testing import CliRunner

from opgauge.client import Refused
from opgauge_cli.main import app
from opgauge_service.store.models import Base
from service.forge import Forge
from service.lab import EXP, Lab
from service.samples import ON_BOTH_DATABASES, TOKEN, claimed, eventually, finished_run, regressed_report

pytestmark = ON_BOTH_DATABASES
SHARED = {"cases", "hardware", "software", "workers", "tokens", "passes", "form_answers", "replicas", "used_ids"}


def row_counts(served):
    with served._service.database.reading() as session:
        tables = (table for table in Base.metadata.sorted_tables if table.name not in SHARED)
        return {table.name: session.scalar(sa.select(sa.func.count()).select_from(table)) for table in tables}


def test_removal_takes_all_that_a_project_holds_while_its_runs_are_in_flight(served, client, project, repository):
    kept = finished_run(client, project, regressed_report(), {"softmax/float32/256x67/large": {"worst": []}})
    with Forge("github") as forge:
        eventually(lambda: not row_counts(served)["ended_runs"])
        before, lab = row_counts(served), Lab(served, repository, forge)
        lab.commit({EXP: 100})
        lab.push(lab.first, lab.commit())
        lab.settle()
        finished_run(client, lab.name, regressed_report(), {"softmax/float32/256x67/large": {"worst": []}})
        measured, queued = (client.submit(lab.name, "main") for _ in range(2))
        job = claimed(client)
        client.heartbeat(job, log="Building")
        client.remove_project(lab.name)
    assert row_counts(served) == before
    for late in (lambda: client.deliver(job, regressed_report(), {}), lambda: client.run(measured.id)):
        with pytest.raises(Refused, match="404"):
            late()
    eventually(lambda: not DBOS.list_workflows(status="PENDING"))
    assert client.report(kept.id) == regressed_report()

    client.create_project(lab.name, "/srv/kernels")
    assert finished_run(client, lab.name, regressed_report()).id > queued.id


def test_a_renamed_project_keeps_its_findings_and_still_hears_its_old_webhook(lab, project):
    culprit, old = lab.push_commit({EXP: 100}), lab.name
    with pytest.raises(Refused, match="exists already"):
        lab.client.rename_project(old, project)
    lab.client.rename_project(old, f"{old}-new")
    assert lab.push(culprit, lab.commit())["project"] == f"{old}-new"
    lab.name = f"{old}-new"
    lab.settle()
    assert [each.culprit for each in lab.findings()] == [culprit]
    assert lab.forge.statuses[-1]["context"] == f"opgauge/{lab.name}"
    with pytest.raises(Refused, match="404"):
        lab.client.health(old)


def test_the_command_asks_for_the_name_before_it_removes(served, client):
    def command(*arguments, typed=None):
        variables = {"OPGAUGE_URL": served.url, "OPGAUGE_TOKEN": TOKEN}
        return CliRunner().invoke(app, ["projects", *arguments], input=typed, env=variables).exit_code

    client.create_project("doomed", "/srv/kernels")
    assert command("rename", "doomed", "gone") == 0
    assert command("remove", "gone", typed="y\n") != 0
    assert "gone" in [each.name for each in client.projects()]
    assert command("remove", "gone", typed="gone\n") == 0
    assert "gone" not in [each.name for each in client.projects()]
