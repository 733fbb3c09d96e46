"""The Compose file's own commands, variables and health checks, as processes."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml

from service.samples import Client, eventually

ROOT = Path(__file__).parents[2]
COMPOSE = (ROOT / "docker-compose.yml").read_text()
SECRETS = {"POSTGRES_PASSWORD": "p@ss/word", "OPGAUGE_TOKEN": "for-people", "OPGAUGE_WORKER_TOKEN": "for-workers"}


def test_no_secret_has_a_default_and_the_worker_gets_only_its_own():
    assert {name for name, rule in re.findall(r"\$\{(\w+)(..)", COMPOSE) if rule == ":?"} == set(SECRETS)
    assert not re.search(r"(PASSWORD|TOKEN)(:-|: [^$])", COMPOSE)
    services = yaml.safe_load(COMPOSE)["services"]
    assert re.findall(r"\$\{(\w+)", str(services["worker"] | {"build": None})) == ["OPGAUGE_WORKER_TOKEN"]
    assert not {*services["worker"].get("networks", ["default"])} & {*services["postgres"]["networks"]}


def test_every_build_gets_the_images_arguments_from_the_environment():
    arguments = re.findall(r"(?m)^ARG (\w+)", (ROOT / "Dockerfile").read_text())
    builds = [each["build"] for each in yaml.safe_load(COMPOSE)["services"].values() if "build" in each]
    assert [each["args"] for each in builds] == [{name: f"${{{name}:-}}" for name in arguments}] * 2


def test_the_service_and_the_worker_come_up_healthy_and_take_a_run(postgres, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    text = re.sub(r"\$\{(\w+):.[^}]*\}", lambda use: SECRETS.get(use[1], ""), COMPOSE)
    outside_a_container = {
        "8000": str(port),
        "0.0.0.0": "127.0.0.1",
        "//service:": "//127.0.0.1:",
        " /data": f" {tmp_path}/data",
        "/run/pulse": f"{tmp_path}/pulse",
        " --user, opgauge,": "",
        "postgresql://opgauge@postgres/opgauge": postgres,
    }
    services = yaml.safe_load(re.sub("|".join(outside_a_container), lambda old: outside_a_container[old[0]], text))
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def is_healthy(service):
        form, *check = service["healthcheck"]["test"]
        return not subprocess.run(
            check, shell=form == "CMD-SHELL", env=os.environ | path, capture_output=True
        ).returncode

    with ExitStack() as stack:
        for service in (services["services"][name] for name in ("service", "worker")):
            assert not is_healthy(service)
            variables = os.environ | path | {name: value or "" for name, value in service["environment"].items()}
            process = stack.enter_context(subprocess.Popen(["opgauge", *service["command"]], env=variables))
            stack.callback(process.terminate)
            eventually(lambda: process.poll() is not None or is_healthy(service), pause=1)  # noqa: B023
        with Client(f"http://127.0.0.1:{port}", SECRETS["OPGAUGE_TOKEN"]) as client:
            client.create_project("kernels", str(tmp_path / "absent"))
            run = client.submit("kernels", "main", hardware="docker")
            assert "absent does not exist" in client.wait(run.id, timeout=120).message
