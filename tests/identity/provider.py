"""A real OpenID provider on loopback, for heavy tests.

with provider(redirect_uris=["http://127.0.0.1:8081/callback"]) as op:
    config = {"auth": {"oidc": {"issuer": op.issuer, "audience": "tollhouse"}}}
    token = op.access_token("alice")
"""

import base64
import hashlib
import json
import secrets
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.e2e.harness import http_server
from tests.node.programs import PREFIX

USERS = {
    name: {"groups": groups, "email": f"{name}@example.com", "email_verified": True}
    for name, groups in {
        "alice": ["agents"],
        "bob": ["approvers", "manager"],
        "carol": ["viewers"],
        "dave": [],
    }.items()
}
# For the code flow, with the given redirect URIs.
CLIENT_ID, CLIENT_SECRET = "console", "console-secret"
# For client credentials and token exchange. Its secret needs encoding.
SERVICE_ID, SERVICE_SECRET = "gateway", "gateway secret+/:%"
EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_CALLBACK = "http://127.0.0.1/unused"


def sign_in(url, user):
    """Does what `user` would in a browser. Returns the address that the provider then sends it to."""
    url = httpx.URL(str(url))
    with httpx.Client(trust_env=False, timeout=30) as browser:
        response = browser.get(url)
        for _ in range(10):
            if response.is_redirect:
                following = response.url.join(response.headers["location"])
                if following.port != url.port:
                    return following
                response = browser.get(following)
            else:
                assert response.status_code == 200, response.text
                response = browser.post(response.url, data={"login": user})
    raise AssertionError("the sign-in did not end")


class Provider:
    def __init__(self, issuer):
        self.issuer = issuer
        self.token_url = f"{issuer}/token"

    def count(self, what):
        """Of `sign_in`, `registration` or a grant type."""
        return httpx.get(f"{self.issuer}/counts").json().get(what, 0)

    def code(self, user, **parameters):
        """An authorization code of CLIENT_ID, and what it takes to redeem it."""
        verifier = secrets.token_urlsafe(32)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": CLIENT_ID,
            "redirect_uri": _CALLBACK,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
            **parameters,
        }
        code = sign_in(httpx.URL(f"{self.issuer}/auth", params=query), user).params["code"]
        return {"code": code, "redirect_uri": _CALLBACK, "code_verifier": verifier}

    def access_token(self, user, scope="mcp", resource="urn:tollhouse"):
        form = {"grant_type": "authorization_code", **self.code(user, scope=scope, resource=resource)}
        response = httpx.post(self.token_url, data=form, auth=(CLIENT_ID, CLIENT_SECRET), timeout=30)
        return response.raise_for_status().json()["access_token"]


@contextmanager
def provider(redirect_uris=(), *, users=USERS, audience="tollhouse", audiences=None, seconds=600):
    """An access token lasts `seconds`. It is for `audience`, unless `audiences` has one for its resource."""
    assert (PREFIX / "node_modules" / "oidc-provider").exists(), "run `make .tools/.npm`"
    clients = [
        {
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
            "redirect_uris": [_CALLBACK, *redirect_uris],
        },
        {
            "client_id": SERVICE_ID,
            "client_secret": SERVICE_SECRET,
            "grant_types": ["client_credentials", EXCHANGE],
            "response_types": [],
        },
    ]
    settings = {"users": users, "clients": clients, "audience": audience, "audiences": audiences or {}}
    command = [
        "node",
        Path(__file__).with_suffix(".mjs"),
        PREFIX,
        json.dumps(settings | {"seconds": seconds}),
    ]
    with http_server(command) as issuer:
        yield Provider(issuer)
