"""How fast results are stored, how much room they take, and how reading holds up at ten million.

Storing is the service's own call, from a report to a committed transaction, in turns with a bare bulk insert of the
same rows, made beforehand, into the same table. A worker's whole request, with its JSON, is timed too.

Reading is timed over HTTP on two services at once, in turns; one holds ten times the runs of the other. Their first
run is stored by the service's code and the others' rows are copied from it in SQL, with foreign keys unchecked.
"""

import argparse
import random
import statistics
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import httpx
import sqlalchemy as sa

from opgauge.api.protocol import NewProject, NewRun
from opgauge.api.worker_client import WorkerClient
from opgauge.api.worker_protocol import PROTOCOL_HEADER, PROTOCOL_VERSION, Delivery, Registration
from opgauge_service.history.series import DEFAULT_COMMITS
from opgauge_service.store import cases, projects, reports, runs
from opgauge_service.store.database import DATABASE_FILE, Database, database_url
from opgauge_service.store.models import CommitRow, ReportRow, RunRow, results
from opgauge_service.store.result_rows import PLAIN_ROW, to_rows
from services import DATABASES, HARDWARE, TOKEN, Replica, judged, on_each_database, place_for, sha_of, simulated_report

PROJECT = "kernels"
CASES_STORED, TURNS = 20_000, 7
# So that a million results fill a history's window of commits, and both sizes give a reply of the same length.
CASES_READ = 2500
REQUESTS = 30
HEADERS = {"Authorization": f"Bearer {TOKEN}", PROTOCOL_HEADER: str(PROTOCOL_VERSION)}


def opened(place, name):
    """A database with one project, and a service for it that is not started yet."""
    url, data = place.new_database(), place.folder / name
    data.mkdir()
    database = Database(database_url(url, file=data / DATABASE_FILE))
    database.migrate()
    with database.writing() as session:
        projects.create(session, NewProject(name=PROJECT, repository="/srv/kernels"))
    return database, Replica(data, url)


def ended_run(database):
    with database.writing() as session:
        run = runs.create(session, NewRun(project=PROJECT, head="head", base="base"), idempotency_key=None)
        run.status, run.verdict, run.flow_began, run.finished_at = "finished", "passed", True, datetime.now(UTC)
    return run.id


def store(database, report):
    run_id, started = ended_run(database), time.perf_counter()
    with database.writing() as session:
        reports.store(session, run_id, report, {})
    return time.perf_counter() - started


def insert_bare(database, report):
    store(database, report.model_copy(update={"cases": []}))
    with database.reading() as session:
        report_id = session.scalar(sa.select(sa.func.max(ReportRow.id)))
        rows, others = to_rows(report_id, list(cases.ids_for(session, report.cases).values()), report.cases)
    assert not others
    rows.sort()
    into = f"results ({', '.join(PLAIN_ROW)})"
    with closing(database.engine.raw_connection()) as connection:
        cursor, started = connection.cursor(), time.perf_counter()
        if database.is_shared:
            with cursor.copy(f"COPY {into} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            cursor.execute("BEGIN")
            cursor.executemany(f"INSERT INTO {into} VALUES ({', '.join('?' * len(PLAIN_ROW))})", rows)
        connection.commit()
        return time.perf_counter() - started


def deliver(http, worker, report):
    run = http.post("/api/v1/runs", json={"project": PROJECT, "head": "head"}).json()
    job = worker.claim("bench", wait=25)
    body, started = Delivery(lease=job.lease, report=report).model_dump_json(), time.perf_counter()
    http.post(f"/api/v1/jobs/{job.job}/result", content=body).raise_for_status()
    seconds = time.perf_counter() - started
    assert http.get(f"/api/v1/runs/{run['id']}", params={"wait": 25}).json()["verdict"] == "passed"
    return seconds


def time_storing(place):
    database, service = opened(place, "storing")
    report = simulated_report(CASES_STORED)
    first = store(database, report)
    turns = [(store(database, report), insert_bare(database, report)) for _ in range(TURNS)]
    database.engine.dispose()
    with service, browser(service) as http, WorkerClient(service.url, TOKEN) as worker:
        worker.register(Registration(name="bench", hardware=HARDWARE))
        delivered = CASES_STORED / statistics.median(deliver(http, worker, report) for _ in range(TURNS))
    own, bare = (CASES_STORED / statistics.median(seconds) for seconds in zip(*turns, strict=True))
    print(f"          a first report, whose cases are all new: {CASES_STORED / first:,.0f} results/s")
    return [
        judged(f"stored {own:,.0f} results/s, {own / bare:.2f} of a bare insert's {bare:,.0f}", own >= bare / 2),
        judged(f"delivered over HTTP {delivered:,.0f} results/s", delivered >= 10_000),
    ]


def fill(database, report, count):
    """Runs 1 to `count`, each of which compares a commit of the default branch with the one before."""
    store(database, report)
    numbers, start = range(2, count + 1), datetime(2020, 1, 1, tzinfo=UTC)
    with database.writing() as session:
        connection = session.connection()
        run, stored = (
            dict(connection.execute(sa.select(table.__table__)).mappings().one()) for table in (RunRow, ReportRow)
        )
        sides = {n: {"base_commit": sha_of(n - 1), "head_commit": sha_of(n)} for n in numbers}
        connection.execute(sa.insert(RunRow), [run | sides[n] | {"id": n} for n in numbers])
        connection.execute(sa.insert(ReportRow), [stored | sides[n] | {"id": n, "run_id": n} for n in numbers])
        facts = {"project_id": run["project_id"], "subject": "Change a kernel", "author": "benchmark"}
        commits = [
            {
                "sha": sha_of(n),
                "parents": [sha_of(n - 1)],
                "position": n + 1,
                "committed_at": start + timedelta(hours=n),
            }
            for n in range(count + 1)
        ]
        connection.execute(sa.insert(CommitRow), [facts | commit for commit in commits])
    with closing(database.engine.raw_connection()) as connection:
        cursor, columns = connection.cursor(), ", ".join(results.c.keys()[1:])
        cursor.execute("SET session_replication_role = replica" if database.is_shared else "PRAGMA foreign_keys = OFF")
        cursor.execute(f"CREATE TEMPORARY TABLE first AS SELECT {columns} FROM results ORDER BY case_id")
        for n in range(2, count + 1, 50):
            chosen = f"SELECT reports.id, {columns} FROM reports CROSS JOIN first WHERE id BETWEEN {n} AND {n + 49}"
            cursor.execute(f"INSERT INTO results {chosen} ORDER BY 1, 2")
            connection.commit()
        # What either would have done by itself over the months that so many runs take.
        cursor.execute("ANALYZE" if database.is_shared else "PRAGMA wal_checkpoint(TRUNCATE)")
        connection.commit()
    database.engine.dispose()


def bytes_for_a_result(database):
    """Of the whole database, with its other tables and its indexes."""
    whole = "pg_database_size(current_database())"
    if not database.is_shared:
        whole = "page_count * page_size FROM pragma_page_count, pragma_page_size"
    with database.reading() as session:
        size, count = (session.scalar(sa.text(f"SELECT {each}")) for each in (whole, "count(*) FROM results"))
    database.engine.dispose()
    return size / count, count


def browser(service):
    return httpx.Client(base_url=service.url, headers=HEADERS, trust_env=False, timeout=120)


def time_reading(place, most):
    report, draw = simulated_report(CASES_READ), random.Random(0)

    def history(http, count):
        query = {"case": draw.choice(report.cases).id}
        reply = http.get(f"/api/v1/projects/{PROJECT}/history", params=query).raise_for_status()
        assert len(reply.json()["items"][0]["points"]) >= min(count, DEFAULT_COMMITS)
        return reply

    requests = {
        "a case's history": history,
        "a run's summary": lambda http, count: http.get(f"/api/v1/runs/{draw.randint(1, count)}"),
        "a run's page": lambda http, count: http.get(f"/runs/{draw.randint(1, count)}"),
    }
    with ExitStack() as stack:
        sizes = {}
        for count in (most // 10 // CASES_READ, most // CASES_READ):
            database, service = opened(place, f"reading-{count}")
            fill(database, report, count)
            sizes[count] = stack.enter_context(browser(stack.enter_context(service)))
        size, held = bytes_for_a_result(database)
        met = [judged(f"{size:.0f} bytes on disk for each of {held:,} results", size <= 200)]
        for name, request in requests.items():
            turns = [
                [
                    1000 * request(http, count).raise_for_status().elapsed.total_seconds()
                    for count, http in sizes.items()
                ]
                for _ in range(1 + REQUESTS)
            ][1:]
            small, large = map(statistics.median, zip(*turns, strict=True))
            figures = f"{large:.1f} ms (slowest {max(turn[1] for turn in turns):.0f}), {large / small:.2f} of"
            met.append(judged(f"{name}: {figures} {small:.1f} ms at a tenth", large <= 2 * small and large < 200))
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, help="default: both")
    parser.add_argument("--only", choices=("storing", "reading"))
    parser.add_argument("--results", type=int, default=10_000_000, help="in the larger service; 2 GB by default")
    arguments = parser.parse_args()

    def measure(kind):
        with place_for(kind) as place:
            storing = time_storing(place) if arguments.only != "reading" else []
            return storing + (time_reading(place, arguments.results) if arguments.only != "storing" else [])

    on_each_database(arguments.database, measure)


if __name__ == "__main__":
    main()
