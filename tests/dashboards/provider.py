"""A stand-in for OpenID Connect providers, each as its users report it. It signs in whoever comes."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey


class Habits(NamedTuple):
    scopes: str  # any other is refused
    signed: dict  # the ID token's claims
    userinfo: dict


class Provider:
    def __init__(self, habits):
        self.habits, self._key, self._nonce = habits, ECKey.generate_key(auto_kid=True), None
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                address = urlsplit(self.path)
                answer = provider._answer(address.path, dict(parse_qsl(address.query)))
                self.send_response(302 if isinstance(answer, str) else 200)
                self.send_header(*("Location", answer) if isinstance(answer, str) else ("Content-Type", "text/json"))
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_POST = do_GET

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, query):
        scopes, signed, userinfo = self.habits
        if path == "/authorization":
            self._nonce, unknown = query["nonce"], set(query["scope"].split()) - set(scopes.split())
            outcome = {"error": "invalid_scope"} if unknown else {"code": "granted"}
            return f"{query['redirect_uri']}?{urlencode(outcome | {'state': query['state']})}"
        if path == "/token":
            claims = {"iss": self.url, "aud": "opgauge", "sub": "7", "nonce": self._nonce, "iat": int(time.time())}
            token = jwt.encode({"alg": "ES256", "kid": self._key.kid}, claims | signed | {"exp": 2**32}, self._key)
            return {"access_token": "granted", "token_type": "Bearer", "id_token": token}
        endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
        offered = {"scopes_supported": scopes.split(), "id_token_signing_alg_values_supported": ["ES256"]}
        return {
            "/userinfo": {"sub": "7"} | userinfo,
            "/keys": {"keys": [self._key.as_dict(private=False)]},
            "/.well-known/openid-configuration": {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
            | endpoints
            | offered,
        }[path]
