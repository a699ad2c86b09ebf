"""Servers on loopback that answer as a test tells them to, for what a real provider would never do."""

import json
import threading
import time
from dataclasses import dataclass
from email.message import Message
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa


@dataclass
class Seen:
    path: str
    headers: Message
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class Stub:
    """`routes` maps a path to a body, to (status, body[, headers]), or to a function of the request."""

    def __init__(self, tls=None):
        self.routes, self.seen = {}, []
        stub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                seen = Seen(
                    self.path, self.headers, self.rfile.read(int(self.headers["content-length"] or 0))
                )
                stub.seen.append(seen)
                answer = stub.routes.get(self.path.partition("?")[0], (404, {}))
                answer = answer(seen) if callable(answer) else answer
                status, body, *headers = answer if isinstance(answer, tuple) else (200, answer)
                self.send_response(status)
                for header in {"content-type": "application/json", **dict(*headers)}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            do_POST = do_DELETE = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def asked(self, path):
        return [each for each in self.seen if each.path.partition("?")[0] == path]


@cache
def private_key(name, algorithm="ES256"):
    if algorithm[:2] in ("RS", "PS"):
        return rsa.generate_private_key(65537, 1024 if name == "weak" else 2048)
    return (
        ed25519.Ed25519PrivateKey.generate()
        if algorithm == "EdDSA"
        else ec.generate_private_key(ec.SECP256R1())
    )


def public_jwk(name, algorithm="ES256", **members):
    public = private_key(name, algorithm).public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True) | {"kid": name, **members}


class StubIssuer(Stub):
    def __init__(self, key="first", tls=None):
        super().__init__(tls)
        self.key = key
        self.routes["/.well-known/openid-configuration"] = {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
        }
        self.publish(public_jwk(key))
        self.config = {"issuer": self.url, "audience": "tollhouse"}

    def publish(self, *keys):
        self.routes["/keys"] = {"keys": keys}

    def token(self, sub="alice", *, key=None, algorithm="ES256", header=None, **claims):
        """A claim or header member of None is left out."""
        key = key or self.key
        claims = {"iss": self.url, "aud": "tollhouse", "sub": sub, "exp": int(time.time()) + 10**5, **claims}
        header = {name: value for name, value in {"kid": key, **(header or {})}.items() if value is not None}
        payload = json.dumps({name: value for name, value in claims.items() if value is not None})
        return jwt.api_jws.encode(payload.encode(), private_key(key, algorithm), algorithm, header)


class Clock:
    """Stands in for the `time` module of the modules given."""

    def __init__(self, monkeypatch, *modules):
        self.ahead = 0
        for module in modules:
            monkeypatch.setattr(module, "time", self)

    def time(self):
        return time.time() + self.ahead

    def monotonic(self):
        return time.monotonic() + self.ahead
