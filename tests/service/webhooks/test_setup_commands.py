"""`opgauge connect` and `opgauge automate`."""

import re

import yaml
from typer.testing import CliRunner

from opgauge_cli.main import app
from service.forge import TOKEN as FORGE_TOKEN
from service.forge import push
from service.samples import TOKEN


def command(lab, *arguments, **options):
    variables = {"OPGAUGE_TOKEN": TOKEN, "OPGAUGE_URL": lab.served.url}
    return CliRunner().invoke(app, [*arguments, "--project", lab.name], env=variables, **options)


def test_the_printed_webhook_works_and_outlasts_a_renewal_of_the_token(lab):
    lab.client.change_project(lab.name, forge=None, webhook_secret=None)
    arguments = ("connect", "github", "acme/kernels", "--api-url", lab.forge.url)
    printed = command(lab, *arguments, input="a token that has run out\n").output
    assert f"{lab.served.url}/api/v1/hooks/github/{lab.name}\n" in printed
    assert "as before" in command(lab, *arguments, input=f"{FORGE_TOKEN}\n").output
    head = lab.commit()
    lab.deliver(push("github", lab.first, head), secret=re.search(r"Secret +(\S+)", printed)[1]).raise_for_status()
    lab.settle()
    assert lab.forge.states(head)[-1] == "success"


def test_settings_are_changed_one_by_one_and_an_empty_value_restores_the_default(lab):
    command(lab, "automate", "branches=['*', '!wip/*']", "tags=1.10", "bisect=false", "bisect_builds=12")
    shown = yaml.safe_load(command(lab, "automate", "bisect_builds=", "renames={a: b}").output)
    expected = {"branches": ["*", "!wip/*"], "tags": ["1.10"], "bisect": False, "bisect_builds": 30}
    assert shown.items() >= (expected | {"renames": {"a": "b"}}).items()
    assert "did you mean 'branches'" in str(command(lab, "automate", "branch=main").exception)
    assert "bisect_builds" in str(command(lab, "automate", "bisect_builds=many").exception)
