// Drives a server with an official TypeScript client, and prints what came back as JSON.
// node drive.cjs '{"sdk": 1 | 2, "url" | "command": …, "calls": [{name, arguments}], "task"?: {name, arguments}}'
const plan = JSON.parse(process.argv[2]);

const load = (first, second) =>
  require(plan.sdk === 1 ? `@modelcontextprotocol/sdk/${first}.js` : `@modelcontextprotocol/client${second}`);

function transport() {
  if (plan.url) {
    const { StreamableHTTPClientTransport } = load("client/streamableHttp", "");
    return new StreamableHTTPClientTransport(new URL(plan.url));
  }
  const { StdioClientTransport } = load("client/stdio", "/stdio");
  const [command, ...args] = plan.command;
  return new StdioClientTransport({ command, args, env: process.env, stderr: "ignore" });
}

function newClient() {
  const { Client } = load("client/index", "");
  const capabilities = { sampling: {}, elicitation: { form: {} } };
  const client = new Client({ name: "drive", version: "1" }, { capabilities, versionNegotiation: { mode: "auto" } });
  const schemas = require("@modelcontextprotocol/sdk/types.js");
  const handle = (schema, method, answer) => client.setRequestHandler(plan.sdk === 1 ? schema : method, () => answer);
  const sampled = { model: "none", role: "assistant", content: { type: "text", text: "Paris" } };
  handle(schemas.CreateMessageRequestSchema, "sampling/createMessage", sampled);
  handle(schemas.ElicitRequestSchema, "elicitation/create", { action: "decline" });
  return client;
}

async function main() {
  const client = newClient();
  await client.connect(transport());
  const seen = { version: client.getNegotiatedProtocolVersion?.(), results: [] };
  // Some tools appear only once the server has taken in the client's capabilities.
  do seen.tools = (await client.listTools(undefined, { cacheMode: "refresh" })).tools;
  while (!plan.calls.every((call) => seen.tools.some((tool) => tool.name === call.name)));
  for (const call of plan.calls) seen.results.push(await client.callTool(call));
  if (plan.task) {
    for await (const step of client.experimental.tasks.callToolStream(plan.task, undefined, { task: {} })) {
      if (step.type === "error") throw step.error;
      seen.task = step.result;
    }
  }
  await client.close();
  console.log(JSON.stringify(seen));
}

main();
