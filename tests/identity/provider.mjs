// The certified `oidc-provider` library, with a sign-in page that needs no password.
// Usage: node provider.mjs NPM_PREFIX SETTINGS_JSON PORT
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const [prefix, given, port] = process.argv.slice(2);
const require = createRequire(`${prefix}/`);
const { Provider, errors } = require("oidc-provider");
const jose = require("jose");
const { users, clients, audience, audiences, seconds } = JSON.parse(given);
const issuer = `http://127.0.0.1:${port}`;
const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const pair = generateKeyPairSync("rsa", { modulusLength: 2048 });
const counts = {};
const count = (name) => (counts[name] = (counts[name] ?? 0) + 1);

const resourceServer = (resource) => ({
  audience: audiences[resource] ?? audience,
  scope: "mcp read write",
  accessTokenFormat: "jwt",
  accessTokenTTL: seconds,
});

const provider = new Provider(issuer, {
  clients,
  jwks: { keys: [{ ...pair.privateKey.export({ format: "jwk" }), kid: randomUUID(), use: "sig" }] },
  cookies: { keys: [randomUUID()] },
  scopes: ["openid", "offline_access", "mcp", "read", "write"],
  claims: { openid: ["sub", "groups", "email", "email_verified"], email: [], profile: [], groups: [] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => users[sub] && { accountId: sub, claims: () => ({ sub, ...users[sub] }) },
  extraTokenClaims: (_, token) => users[token.accountId],
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, resource) => resourceServer(resource),
    },
  },
});
provider.on("grant.success", (context) => count(context.oidc.params.grant_type));
provider.on("registration_create.success", () => count("registration"));

// The library leaves RFC 8693's rules to its host.
provider.registerGrantType(
  EXCHANGE,
  async (context) => {
    const { client, params } = context.oidc;
    if (params.subject_token_type !== "urn:ietf:params:oauth:token-type:access_token") {
      throw new errors.InvalidRequest("unsupported subject_token_type");
    }
    const { payload } = await jose.jwtVerify(params.subject_token, pair.publicKey, { issuer, audience }).catch(() => {
      throw new errors.InvalidGrant("the subject token is not valid");
    });
    const token = new provider.AccessToken({ accountId: payload.sub, client, scope: params.scope });
    token.resourceServer = new provider.ResourceServer(params.resource, resourceServer(params.resource));
    context.body = {
      access_token: await token.save(),
      issued_token_type: "urn:ietf:params:oauth:token-type:access_token",
      token_type: "Bearer",
      expires_in: token.expiration,
    };
  },
  ["subject_token", "subject_token_type", "resource", "scope"],
);

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end(
      '<!doctype html><title>Sign in</title><form method="post"><label>User <input name="login" autofocus></label>' +
        '<button type="submit">Sign in</button></form>',
    );
  }
  const accountId = new URLSearchParams(await text(request)).get("login");
  if (!users[accountId]) {
    return provider.interactionFinished(request, response, { error: "access_denied" });
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope ?? "");
  if (params.resource) grant.addResourceScope(params.resource, params.scope ?? "");
  count("sign_in");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const answer = provider.callback();
createServer((request, response) => {
  if (request.url === "/counts") return response.end(JSON.stringify(counts));
  if (!request.url.startsWith("/interaction/")) return answer(request, response);
  interact(request, response).catch((error) => response.writeHead(400).end(String(error)));
}).listen(Number(port), "127.0.0.1");
