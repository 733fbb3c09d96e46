import io
import sqlite3
from datetime import timedelta

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from opgauge.api.protocol import NewProject, NewRun
from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, CaseResult, Report, Score
from opgauge_service.store import builds, cases, jobs, logs, projects, reports, retention, runs, sessions, tokens
from opgauge_service.store.database import Database, database_url
from opgauge_service.store.models import Base, BuildRow, CaseRow, HardwareRow, JobRow, SoftwareRow, build_pieces, now
from service.samples import regressed_report, unchanged_cases


@pytest.fixture
def database(tmp_path, either_database):
    database = Database(database_url(either_database, file=tmp_path / "opgauge.sqlite3"))
    database.migrate()
    with database.writing() as session:
        projects.create(session, NewProject(name="kernels", repository="/srv/kernels"))
    yield database
    database.engine.dispose()


def stored_and_loaded(database, report):
    with database.writing() as session:
        run = runs.create(session, NewRun(project="kernels", head="topic"), idempotency_key=None)
        reports.store(session, run.id, report, {})
    with database.reading() as session:
        return reports.load(session, reports.of_run(session, run.id)[0])


def bytes_on_disk(database):
    with database.engine.connect() as connection:
        if database.is_shared:
            return connection.scalar(sa.text("SELECT pg_total_relation_size('results')"))
        return connection.scalar(sa.text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"))


def test_migrations_and_models_are_equal(database):
    database.migrate()  # as at every later start
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_later_release_is_refused(database):
    with database.writing() as session:
        session.execute(sa.text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(OpgaugeError, match="later release"):
        database.migrate()


def test_cases_are_stored_once_and_keep_each_reports_order(database):
    report = regressed_report(unchanged=20)
    upgraded = report.head.model_copy(update={"software": {"numpy": "2.4.0"}})
    backwards = report.model_copy(update={"cases": report.cases[::-1], "head": upgraded})
    assert stored_and_loaded(database, report) == report
    assert stored_and_loaded(database, backwards) == backwards
    with database.reading() as session:
        rows = [session.scalar(sa.select(sa.func.count(table.id))) for table in (CaseRow, HardwareRow, SoftwareRow)]
    assert rows == [len(report.cases), 1, 3]


def test_an_accuracy_result_takes_at_most_200_bytes(database):
    report = Report(verdict="passed", cases=list(unchanged_cases(6000)))
    assert stored_and_loaded(database, report) == report
    before = bytes_on_disk(database)
    stored_and_loaded(database, report)
    assert (bytes_on_disk(database) - before) / len(report.cases) <= 200


def test_a_field_with_no_column_is_kept(database):
    remarks = [{}, {"wrong_zero_sign": 2}, {"deterministic": False}, {"fallback": "cpu"}]
    scores = [Score(within_tolerance=True, **remark) for remark in remarks]
    verdicts = [Accuracy(verdict="same", base=base, head=head) for base in [None, *scores] for head in [None, *scores]]
    verdicts.append(Accuracy(verdict="failed", head=scores[0], known="listed"))
    cases = [CaseResult(id=f"exp/{n}", op="exp", dtype="float32", accuracy=each) for n, each in enumerate(verdicts)]
    assert stored_and_loaded(database, Report(verdict="passed", cases=cases)).cases == cases


@pytest.mark.parametrize("either_database", ["sqlite"], indirect=True)
def test_no_token_is_stored_in_the_clear(database, tmp_path):
    with database.writing() as session:
        token, secret = tokens.issue(session, "a-name-that-is-stored", ["read"])
        cookie = sessions.issue(session, "cookie", token.id, now=now())
    on_disk = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"a-name-that-is-stored" in on_disk
    assert secret.encode() not in on_disk
    assert cookie.encode() not in on_disk


def test_cases_of_a_transaction_that_failed_are_not_remembered(database):
    report = regressed_report()
    with pytest.raises(ZeroDivisionError), database.writing() as session:
        cases.ids_for(session, report.cases)
        raise ZeroDivisionError
    assert stored_and_loaded(database, report) == report


def test_thinning_keeps_every_verdict_and_the_evidence_that_leads_a_finding(database):
    report = regressed_report()
    leading, other = report.cases[-1].id, report.cases[0].id
    with database.writing() as session:
        run = runs.create(session, NewRun(project="kernels", head="topic"), idempotency_key=None)
        job = session.get_one(JobRow, jobs.offer(session, run.id, jobs.Part(0), 1))
        logs.append(session, job, "compiling", start=0)
        reports.store(session, run.id, report, {leading: {"worst": [1]}, other: {"samples": [2]}})
        runs.conclude(session, run.id, now=now())
    with database.writing() as session:
        (stored,) = reports.of_run(session, run.id)
        assert retention.thin_some(session, before=now() - timedelta(days=1)) == 0
        assert reports.evidence_json(session, stored, other) == b'{"samples":[2]}'
        assert [retention.thin_some(session, before=now()) for _ in range(2)] == [1, 0]
        assert reports.load(session, stored) == report
        assert reports.evidence_json(session, stored, leading) == b'{"worst":[1]}'
        assert logs.after(session, run, None).items == []
        with pytest.raises(OpgaugeError, match="kept no evidence"):
            reports.evidence_json(session, stored, other)


def test_the_builds_used_longest_ago_make_room(database, monkeypatch):
    monkeypatch.setattr(builds, "PIECE_BYTES", 4)
    for key in ("old", "unused", "new", "new"):
        builds.store(database, 1, key, io.BytesIO(f"{key:10}".encode()), size=10)
    with database.writing() as session:
        old = builds.use(session, 1, "old")
        builds.trim(session, limit=25, now=now())
    assert b"".join(builds.pieces(database, old)) == b"old       "
    with database.reading() as session:
        assert set(session.scalars(sa.select(BuildRow.key))) == {"old", "new"}
        assert session.scalar(sa.select(sa.func.count()).select_from(build_pieces)) == 6


def test_a_sign_in_link_expires_and_is_no_cookie(database):
    with database.writing() as session:
        token, _ = tokens.issue(session, "viewer", ["read"])
        code = sessions.issue(session, "link", token.id, now=now())
        assert sessions.token_behind(session, "link", code, now=now()) == token.id
        assert sessions.token_behind(session, "link", code, now=now() + timedelta(minutes=16)) is None
        assert sessions.token_behind(session, "cookie", code, now=now()) is None


def test_the_administrators_token_is_made_once_and_can_be_replaced(database):
    with database.writing() as session:
        first, made = tokens.settle_administrator(session, None)
        assert tokens.settle_administrator(session, None) == (first, None)
        assert tokens.settle_administrator(session, made) == (first, None)
        tokens.settle_administrator(session, "replacement")
        assert tokens.authorize(session, "replacement", "admin")
        with pytest.raises(OpgaugeError, match="revoked"):
            tokens.authorize(session, made, "read")
        with pytest.raises(OpgaugeError, match="not an administrator's"):
            tokens.settle_administrator(session, tokens.issue(session, "ci", ["submit"])[1])


def test_a_sqlite_that_lacks_returning_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(OpgaugeError, match=r"needs 3\.35 or later; .* OPGAUGE_DATABASE_URL"):
        Database(database_url(None, file=tmp_path / "opgauge.sqlite3"))


@pytest.mark.parametrize("url", ["mysql://u:hush@host/db", "hush"])
def test_a_wrong_database_url_is_refused_without_being_repeated(url, tmp_path):
    with pytest.raises(OpgaugeError, match="must read postgresql://") as refusal:
        database_url(url, file=tmp_path)
    assert "hush" not in str(refusal.value)
