"""`opgauge demo`: the whole path, from pushes to culprits, on an example library."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError

if TYPE_CHECKING:
    from opgauge.client import Client
    from opgauge_examples.history import Commit

_PROJECT = "tinykernels"
_COMMITS_IN_A_PUSH = 4


def demo(
    exit_after: Annotated[bool, typer.Option("--exit", help="End instead of leaving the dashboard up.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port; 0 picks a free one.")] = 0,
) -> None:
    """Show opgauge on an example: a small kernel library and a dozen of its commits."""
    import secrets
    import tempfile

    from opgauge.client import Client
    from opgauge_cli.serving import running_service
    from opgauge_examples.history import build_repository

    token, secret = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    with tempfile.TemporaryDirectory(prefix="opgauge-demo-") as folder:
        repository = Path(folder, _PROJECT)
        commits = build_repository(repository)
        typer.echo(f"Built the example library, with {len(commits)} commits, in {repository}")
        with running_service(data=Path(folder, "data"), port=port, token=token) as service:
            typer.echo(f"Started the service and a worker. Dashboard: {service.sign_in_url()}")
            with Client(service.url, token) as client:
                client.create_project(_PROJECT, str(repository))
                client.change_project(_PROJECT, webhook_secret=secret)
                for start in range(0, len(commits) - 1, _COMMITS_IN_A_PUSH):
                    _judge_push(client, secret, commits[start : start + _COMMITS_IN_A_PUSH + 1])
                _show_findings(client)
                _show_speedups(client)
                if exit_after:
                    return
                client.backfill(_PROJECT, [commit.sha for commit in commits])
            typer.echo("\nEach commit is now being measured by itself, to fill in the history.")
            typer.echo(f"The dashboard stays up until Ctrl-C: {service.sign_in_url()}")
            typer.echo(f"For the API at {service.url}: export OPGAUGE_TOKEN={token}")
            service.wait()


def _judge_push(client: "Client", secret: str, commits: "list[Commit]") -> None:
    """The first commit is the one before the push."""
    from opgauge.reporting.text import Line
    from opgauge.units import counted
    from opgauge_cli.terminal import print_lines

    typer.echo(f"\nPushing {counted(len(commits) - 1, 'commit')} by a signed webhook")
    run_id = _push(client.url, secret, commits[0].sha, commits[-1].sha)
    client.wait(run_id)
    report = client.report(run_id)
    if report.verdict == "error":
        raise OpgaugeError(f"commit {commits[-1].sha[:8]} could not be judged: {report.reason}")
    outcome = f"{counted(len(report.findings), 'regression')}; bisecting" if report.findings else "no regression"
    typer.echo(f"{counted(len(report.cases), 'case')} in {report.seconds:.0f} s: {outcome}")
    culprits = _culprits_of(client, run_id) if report.findings else set()
    for commit in commits[1:]:
        verdict, style = ("regressed", "bold red") if commit.sha in culprits else ("", "green")
        print_lines([Line(f"{commit.sha[:8]}  {verdict:<9}  {commit.subject}", style)])


def _push(url: str, secret: str, before: str, after: str) -> int:
    import hmac
    import json

    import httpx

    body = json.dumps({"ref": "refs/heads/main", "default_branch": "main", "before": before, "after": after}).encode()
    headers = {"X-Opgauge-Signature": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"}
    reply = httpx.post(
        f"{url}/api/v1/hooks/generic/{_PROJECT}", content=body, headers=headers, trust_env=False, timeout=60
    )
    return int(reply.raise_for_status().json()["run"])


def _culprits_of(client: "Client", run_id: int) -> set[str | None]:
    import time

    while True:
        findings = [finding for finding in client.findings(_PROJECT) if finding.run == run_id]
        if findings and not any(finding.bisecting for finding in findings):
            return {finding.culprit for finding in findings}
        time.sleep(0.5)


def _show_findings(client: "Client") -> None:
    from opgauge.reporting.costs import cause_text
    from opgauge.reporting.text import Line
    from opgauge_cli.commands.findings import finding_lines
    from opgauge_cli.terminal import print_lines

    typer.echo("\nFindings:")
    for finding in reversed(list(client.findings(_PROJECT))):
        lead = next(each for each in client.report(finding.run).cases if each.id == finding.cases[0])
        causes = lead.latency.causes[:2] if lead.latency else []
        print_lines([*finding_lines(finding), *(Line(f"  cause: {cause_text(cause)}") for cause in causes)])


def _show_speedups(client: "Client") -> None:
    from opgauge.reporting.table_cells import speedup_text

    typer.echo("\nAt the last commit, against plain PyTorch:")
    last_push = next(run for run in client.runs(_PROJECT) if run.purpose == "push")
    for case in client.report(last_push.id).cases:
        if case.latency and case.latency.speedup:
            typer.echo(f"{case.id}: speedup over the baseline {speedup_text(case.latency.speedup)}")
