"""A real Gitea on loopback, with the users acme and stranger."""

import os
import shutil
import socket
import subprocess

import httpx
import pytest

from service.samples import eventually

PASSWORD = "a-password-for-this-test"
SETTINGS = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


@pytest.fixture
def gitea(tmp_path):
    if not shutil.which("gitea"):
        (pytest.fail if os.environ.get("OPGAUGE_TEST_NO_SKIPS") else pytest.skip)(
            "gitea is not on PATH; conda-forge has it"
        )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    home = tmp_path / "gitea"
    home.mkdir()
    (home / "app.ini").write_text(SETTINGS.format(port=port))
    command = ["gitea", "--work-path", home, "--config", home / "app.ini"]
    options = {"env": {"PATH": os.environ["PATH"], "HOME": str(home)}, "cwd": home}
    subprocess.run([*command, "migrate"], check=True, **options)
    for name in ("acme", "stranger"):
        user = ["--username", name, "--password", PASSWORD, "--email", f"{name}@example.invalid"]
        subprocess.run(
            [*command, "admin", "user", "create", *user, "--must-change-password=false"], check=True, **options
        )
    hooks = {"response": [lambda response: response.raise_for_status()]}
    api = httpx.Client(
        base_url=f"http://127.0.0.1:{port}/api/v1",
        auth=("acme", PASSWORD),
        event_hooks=hooks,
        trust_env=False,
        timeout=60,
    )

    def is_up():
        assert server.poll() is None
        try:
            return api.get("/version")
        except httpx.TransportError:
            return False

    with subprocess.Popen([*command, "web"], **options) as server, api:
        try:
            eventually(is_up)
            yield api
        finally:
            server.terminate()
