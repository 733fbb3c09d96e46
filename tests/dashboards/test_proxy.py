"""Behind a real nginx that ends TLS: at the root, and under a path that it strips or passes on."""

import os
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from dashboards.browsing import Tab
from opgauge.client import Client
from opgauge_cli.serving import running_service
from service.forge import Forge, push, signed
from service.lab import EXP, SUM, Lab
from service.samples import TOKEN, eventually

SETTINGS = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location {prefix}/ {{ proxy_pass {upstream}; client_max_body_size 0; proxy_request_buffering off; }}
    location / {{ return 404; }}
  }}
}}
"""


@contextmanager
def nginx(folder, port, prefix, upstream):
    if not (program := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("OPGAUGE_TEST_NO_SKIPS") else pytest.skip)("nginx is not installed")
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    certificate += " -subj /CN=opgauge -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *certificate.split()], cwd=folder, check=True, capture_output=True)
    settings = SETTINGS if prefix else SETTINGS.replace("location / {{ return 404; }}", "")
    (folder / "nginx.conf").write_text(settings.format(port=port, prefix=prefix, upstream=upstream))

    def is_up():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as server:
        try:
            eventually(is_up)
            yield ssl.create_default_context(cafile=folder / "cert.pem")
        finally:
            server.terminate()


@pytest.mark.parametrize(("prefix", "strips"), [("", False), ("/tools/opgauge", True), ("/opgauge", False)])
def test_pages_forms_the_api_and_comments_keep_to_the_public_address(
    prefix, strips, chromium, repository, tmp_path, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    origin = f"https://127.0.0.1:{port}"
    public = origin + prefix
    monkeypatch.setenv("OPGAUGE_PUBLIC_URL", public)
    with (
        running_service(data=tmp_path / "data", token=TOKEN, local_worker=False) as service,
        nginx(tmp_path, port, prefix, service.url + "/" * strips) as trust,
        Forge("github") as forge,
        chromium.new_context(ignore_https_errors=True) as context,
        httpx.Client(verify=trust, trust_env=False, headers={"Authorization": f"Bearer {TOKEN}"}) as http,
    ):
        lab = Lab(service, repository, forge)
        event = signed("github", *push("github", lab.first, lab.commit({EXP: 8, SUM: 2}), "refs/heads/main"))
        http.post(f"{public}/api/v1/hooks/github/{lab.name}", **event).raise_for_status()
        lab.settle()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        with Client(public, TOKEN) as client:
            run = next(client.runs(lab.name))
        links = [*re.findall(r"https?://[^\s)>]+", forge.comments[0]["body"]), forge.statuses[-1]["target_url"]]
        assert run.url in links and all(link.startswith(f"{public}/") for link in links)
        assert {http.get(link).status_code for link in links} == {200}

        tab = Tab(context.new_page())
        page = tab.page
        page.goto(run.url)
        tab.expect_status(401)
        page.get_by_label("Token").fill(TOKEN)
        tab.follow("Sign in", "button")
        assert page.url == run.url
        assert [(each["secure"], each["httpOnly"], each["path"]) for each in context.cookies()] == [
            (True, True, prefix or "/")
        ]
        tab.click_point(tab.chart("Speed change").locator(".point"))
        assert page.url.startswith(f"{run.url}/case?")
        tab.follow("Admin")
        page.get_by_label("Who it is for").fill("nightly")
        tab.follow("Make a token", "button")
        expect(page.locator(".notice pre")).to_contain_text("opg_")
        tab.follow("Sign out", "button")
        assert (page.url, context.cookies()) == (f"{public}/sign-in", [])
        page.goto(service.sign_in_url("/hardware").replace(service.url, public))
        assert (page.url, tab.errors, tab.strays) == (f"{public}/hardware", [], [])

        # One page of each kind that a link leads to.
        waiting, seen = [f"{prefix}/", f"{prefix}/settings/"], set()
        while waiting:
            reply = http.get(origin + waiting.pop())
            assert reply.status_code == 200, reply.url
            for attribute, address in re.findall(r'(href|src|action)="(/[^"]*)"', reply.text * ("<main" in reply.text)):
                assert address.startswith(f"{prefix}/"), reply.url
                kind = re.sub(r"=[^&]*|#.*|/[0-9a-f]+\b", "", address)
                if attribute == "href" and kind not in seen and "sort" not in kind and "report.html" not in kind:
                    seen.add(kind)
                    waiting.append(address.replace("&amp;", "&"))
        assert len(seen) > 20
