"""A server of the official SDK that asks for OAuth. Usage: protected.py ISSUER PORT"""

import sys

import jwt
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

issuer, port = sys.argv[1:]
url = f"http://127.0.0.1:{port}/mcp"
keys = jwt.PyJWKClient(f"{issuer}/jwks")


class Verifier:
    async def verify_token(self, token):
        try:
            claims = jwt.decode(token, keys.get_signing_key_from_jwt(token), ["RS256"], audience="desk")
        except jwt.PyJWTError:
            return None
        scopes = claims.get("scope", "").split()
        return AccessToken(token=token, client_id=claims["client_id"], subject=claims["sub"], scopes=scopes)


settings = AuthSettings(
    issuer_url=issuer, resource_server_url=url, required_scopes=["read"], validate_token_resource=False
)
server = MCPServer("protected", token_verifier=Verifier(), auth=settings)


@server.tool()
def get_caller() -> str:
    """Says who called, and with which token."""
    return f"{get_access_token().subject} {get_access_token().token}"


uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(port), log_level="warning")
