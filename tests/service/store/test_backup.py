import pytest

from opgauge.errors import OpgaugeError
from opgauge_service.settings import Settings
from opgauge_service.store.backups import back_up, restore_from
from service.samples import Client, claimed, finished_run, regressed_report


@pytest.mark.parametrize("first", ["sqlite", "postgresql"])
def test_a_backup_of_a_running_service_restores_into_the_other_database(serve, postgres, first, tmp_path, monkeypatch):
    source, target = ("", postgres) if first == "sqlite" else (postgres, "")
    report, file = regressed_report(unchanged=50), tmp_path / "backup.zip"
    monkeypatch.setenv("OPGAUGE_DATABASE_URL", source)
    with serve(data=tmp_path / "old") as client:
        projects = [client.create_project("kernels", "/srv/kernels", packages=["numpy"])]
        reader = client.create_token("viewer", ["read"]).token
        ended = finished_run(client, "kernels", report, {report.cases[-1].id: {"worst": [1.5]}})
        running, job = client.submit("kernels", "a"), claimed(client)
        queued = client.submit("kernels", "b")
        removed = client.submit(client.create_project("removed", "/srv/kernels").name, "c")
        client.remove_project("removed")
        assert back_up(tmp_path / "old", Settings(), file)["results"] == len(report.cases)
    assert file.stat().st_mode & 0o077 == 0

    monkeypatch.setenv("OPGAUGE_DATABASE_URL", target)
    restore_from(file, tmp_path / "new", Settings())
    with pytest.raises(OpgaugeError, match="is not empty"):
        restore_from(file, tmp_path / "new", Settings())
    with serve(data=tmp_path / "new") as client, Client(client.url, reader) as viewer:
        assert list(viewer.projects()) == projects
        assert viewer.run(ended.id).model_dump(exclude={"url"}) == ended.model_dump(exclude={"url"})
        assert viewer.report(ended.id) == report
        assert viewer.evidence(ended.id, report.cases[-1].id) == {"worst": [1.5]}
        client.deliver(job, report, {})
        client.deliver(claimed(client), report, {})
        assert [client.wait(run.id, timeout=60).verdict for run in (running, queued)] == ["regressed"] * 2
        assert finished_run(client, "kernels", report).id == removed.id + 1


def test_a_damaged_backup_restores_nothing(serve, tmp_path):
    file = tmp_path / "backup.zip"
    with pytest.raises(OpgaugeError, match="holds no database"):
        back_up(tmp_path / "old", Settings(), file)
    with serve(data=tmp_path / "old"):
        back_up(tmp_path / "old", Settings(), file)
    whole = file.read_bytes()
    for damaged in (whole[:-100], whole[:200] + b"rot" + whole[203:]):
        file.write_bytes(damaged)
        with pytest.raises(OpgaugeError, match=r"not a whole backup|is damaged"):
            restore_from(file, tmp_path / "new", Settings())
    file.write_bytes(whole)
    assert restore_from(file, tmp_path / "new", Settings())["tokens"] == 1
