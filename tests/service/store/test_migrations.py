"""What an earlier release stored wrongly is put right, or no longer claimed."""

import sqlite3
from contextlib import closing

from opgauge_service.store import findings, reports
from opgauge_service.store.database import Database, database_url
from released.library import stored

# Run 3 stands in for a rerun that took over finding 1. The worker `other` measured a shard of run 4.
EDITS = """
    UPDATE runs SET retry_of = 1 WHERE id = 3;
    UPDATE findings SET run_id = 3 WHERE id = 1;
    UPDATE findings SET run_id = 1, summary = summary || ' (in run 4)' WHERE id = 2;
    CREATE TEMP TABLE worker AS SELECT * FROM workers;
    UPDATE worker SET id = 2, name = 'other';
    INSERT INTO workers SELECT * FROM worker;
    CREATE TEMP TABLE job AS SELECT * FROM jobs WHERE run_id = 4;
    UPDATE job SET id = 99, shards = 2, shard = 1, worker_id = 2, lease_digest = NULL;
    INSERT INTO jobs SELECT * FROM job;
"""


def test_a_finding_gets_the_run_of_its_figures_and_a_split_run_blames_no_worker(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "opgauge.sqlite3")) as connection:
        connection.executescript(stored("opgauge.sqlite3.sql") + EDITS)
    database = Database(database_url(None, file=file))
    database.migrate()
    with database.reading() as session:
        rerun, split = (findings.describe(session, findings.get(session, number)) for number in (1, 2))
        assert [(each.run, each.worker) for each in (rerun, split)] == [(1, "bench"), (4, None)]
        assert [each.name for each in reports.workers_of(session, reports.of_run(session, 4)[0])] == ["bench", "other"]
    database.engine.dispose()
