"""A load balancer for the service's replicas that loses or delays what it is told to."""

import random
import re
import threading
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FaultyProxy(ThreadingHTTPServer):
    def __init__(self, ports, seed):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.url, self.ports, self.draw = f"http://127.0.0.1:{self.server_port}", ports, random.Random(seed)
        self.to_lose = None  # a pattern of paths; cleared once a reply that says something was done has been lost
        self.delays_a_result = False
        self.delayed_job = self.late_status = None
        self.let_through = threading.Event()
        self.server_errors = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Its clients are killed in mid-request."""


class _Forwarding(BaseHTTPRequestHandler):
    def forward(self):
        proxy, body = self.server, self._body()
        job, action = (re.findall(r"/jobs/(\d+)/(\w+)", self.path) or [(None, None)])[0]
        if is_late := action == "result" and proxy.delays_a_result:
            proxy.delays_a_result, proxy.delayed_job = False, int(job)
        if job and int(job) == proxy.delayed_job:  # its heartbeats too, as when a cable is pulled
            proxy.let_through.wait()
        if (reply := self._ask_a_replica(body)) is None:
            return self.send_error(502)
        status, content = reply
        if is_late:
            proxy.late_status = status
        if status >= 500 and status != 503:
            proxy.server_errors.append(f"{self.command} {self.path}: {status}")
        did_something = self.command == "POST" and status < 300 and not (status == 204 and "/claim" in self.path)
        if did_something and (pattern := proxy.to_lose) and re.search(pattern, self.path):
            proxy.to_lose = None
            return None
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content)

    do_GET = do_POST = do_PUT = forward

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def _ask_a_replica(self, body):
        """None where none is up, or one died over the request."""
        headers = {name: value for name, value in self.headers.items() if name != "Transfer-Encoding"}
        # A claim that is held open here after its worker died would be handed a job.
        path = re.sub(r"(/claim\?wait=)[\d.]+", r"\g<1>1", self.path)
        for port in self.server.draw.sample(self.server.ports, len(self.server.ports)):
            connection = HTTPConnection("127.0.0.1", port)
            try:
                with suppress(ConnectionRefusedError):
                    connection.request(self.command, path, body, headers)
                    reply = connection.getresponse()
                    return reply.status, reply.read()
            except (OSError, HTTPException):
                break
            finally:
                connection.close()
        return None

    def log_message(self, *arguments):
        pass
