"""Wrong addresses and hostile text, read over HTTP on both databases."""

import html

from dashboards.browsing import MARKUP, text_of
from opgauge.records import (
    Accuracy,
    CaseResult,
    Finding,
    Report,
    Revision,
    Score,
)
from service.samples import (
    HARDWARE,
    ON_BOTH_DATABASES,
    assert_problem,
    finished_run,
    regressed_report,
)

pytestmark = ON_BOTH_DATABASES


def test_a_repositorys_text_stays_text(client, http, project):
    score = Score(within_tolerance=False, fault="crash", symptom=MARKUP, detail=MARKUP, fallback=MARKUP)
    report = Report(
        verdict="regressed",
        reason=MARKUP,
        notes=[MARKUP],
        findings=[Finding(op=MARKUP, kind="accuracy", summary=MARKUP, rank="ordinary", cases=[MARKUP])],
        head=Revision(name=MARKUP, subject=MARKUP, software={MARKUP: MARKUP}),
        hardware=HARDWARE.model_copy(update={"cpu": MARKUP, "fingerprint": "marked"}),
        cases=[
            CaseResult(
                id=MARKUP, op=MARKUP, dtype=MARKUP, accuracy=Accuracy(verdict="regressed", reason=MARKUP, head=score)
            )
        ],
    )
    run = finished_run(client, project, report)
    own = [f"/projects/{project}{page}" for page in ("", "/runs", "/history", "/matrix", "/compare")]
    for address in (run.url, f"{run.url}/case", "/hardware", *own):
        page = http.get(address, params=dict.fromkeys(("op", "id", "head", "purpose"), MARKUP))
        assert (MARKUP in html.unescape(page.text), "<img src=x" in page.text) == (True, False), address
        assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]


def test_a_wrong_address_gets_a_page_that_says_why(client, http, project):
    run = finished_run(client, project, regressed_report())
    for path, status, saying in [
        ("/runs/99999999999999", 404, "no run"),
        (f"/runs/{'9' * 5000}", 404, "Not found"),
        ("/runs/abc", 404, "Not found"),
        ("/findings/99999", 404, "no finding"),
        ("/?project=absent", 404, "no project"),
        (f"{run.url}/case?id=absent", 404, "no case"),
        (f"{run.url}?hardware=absent", 404, "no report"),
        (f"{run.url}?sort=colour", 422, "Sort: "),
        (f"/projects/{project}/commits/absent", 404, "no commit"),
        (f"/projects/{project}/runs?cursor=x", 422, "Cursor: "),
        (f"/projects/{project}/history?op=%00", 422, "NUL"),
    ]:
        page = http.get(path)
        assert (page.status_code, saying in page.text, page.headers["content-type"][:9]) == (
            status,
            True,
            "text/html",
        ), path
        assert "Signed in as administrator" in text_of(page.text)
    assert "Unprocessable" not in http.get(f"{run.url}?sort=colour").text
    for path in ("runs", "findings"):
        assert_problem(http.get(f"/api/v1/{path}/{'9' * 5000}"), 404, "Not Found")
