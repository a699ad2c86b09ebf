// Starts ahead of its program, runs that one, and is killed. bridge.py is the other side.
// The program shares this process, so nothing here is a guard: Deno's permissions, the sandbox and the gate are.
import { AsyncLocalStorage } from "node:async_hooks";

const MODULE = "data:application/typescript,";
const PLACE = / ?(?:at )?data:application\/typescript,\S*:(\d+):\d+/;
const BRANCH_MS = 10_000;
const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];
const { parse, stringify, rawJSON } = JSON;
let opening;

// ---- Numbers: what a double cannot hold goes through unchanged.

class LongNumber extends Number {
  #text;
  constructor(text) {
    super(text);
    this.#text = text;
  }
  toJSON() {
    return rawJSON(this.#text);
  }
}
BigInt.prototype.toJSON = function () {
  return rawJSON(String(this));
};

const digits = (text) => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

function exactly(_key, value, { source }) {
  if (typeof value !== "number") return value;
  if (/^-?\d+$/.test(source)) return Number.isSafeInteger(value) ? value : BigInt(source);
  return digits(source) === digits(String(value)) ? value : new LongNumber(source);
}

// A reviver is many times slower, so it is for texts that may need it.
const LONG = /(?:^|[\s:,[])-?(?:[\d.]{16}|[\d.]+e[+-]?\d{3})/i;
const fromJson = (text) => parse(text, LONG.test(text) ? exactly : undefined);

function toJson(value, { finite }) {
  const plain = (key, item) => {
    if (typeof item === "string") return item.toWellFormed();
    if (finite && typeof item === "number" && !Number.isFinite(item)) {
      throw new TypeError(`the argument "${key}" is ${item}, which JSON cannot hold`);
    }
    return item instanceof Map ? Object.fromEntries(item) : item instanceof Set ? [...item] : item;
  };
  return stringify(value, plain) ?? "null";
}

// ---- The bridge.

function framed(json) {
  const data = encoder.encode(`${opening.marker}${json}\n`);
  if (data.length <= opening.longestMessage) return data;
  throw new RangeError(`a call's arguments or a result may have at most ${opening.longestMessage} bytes`);
}

function send(data) {
  for (let sent = 0; sent < data.length;) sent += Deno.stdout.writeSync(data.subarray(sent));
}

async function* lines() {
  const chunk = new Uint8Array(2 ** 16);
  let line = "";
  for (let count; (count = await Deno.stdin.read(chunk)) !== null;) {
    const [first, ...later] = decoder.decode(chunk.subarray(0, count), { stream: true }).split("\n");
    line += first;
    for (const next of later) {
      yield line;
      line = next;
    }
  }
}

// ---- Calls.

class ToolError extends Error {
  name = "ToolError";
}

const branches = new AsyncLocalStorage();
const [waiting, inFlight] = [new Map(), new Map()];
let [lastId, bytesInFlight] = [0, 0];

async function call(upstream, tool, args) {
  const [id, branch] = [++lastId, branches.getStore()];
  // Made now, while the stack still shows the program's line.
  const error = new ToolError();
  const head = toJson({ type: "call", id, upstream, tool: tool.slice(0, 500), speculative: !!branch }, {});
  const data = framed(`${head.slice(0, -1)},"arguments":${toJson(args ?? {}, { finite: true })}}`);
  const { promise, resolve } = Promise.withResolvers();
  const cancel = () => {
    if (inFlight.has(id)) return send(framed(stringify({ type: "cancel", id })));
    waiting.delete(id);
    // Not at once: a loop that retries would never let another answer in.
    setTimeout(resolve, 0, { error: { status: "cancelled", message: "Its branch has ended." } });
  };
  waiting.set(id, { data, resolve });
  branch?.cancellations.add(cancel);
  if (branch?.ended) cancel();
  sendWaiting();
  const answer = await promise;
  branch?.cancellations.delete(cancel);
  if (answer.error) {
    const frames = error.stack.slice(error.stack.indexOf("\n"));
    throw Object.assign(error, answer.error, { stack: `ToolError${frames}` });
  }
  if (!("text" in answer)) return answer.value;
  try {
    return fromJson(answer.text);
  } catch {
    return answer.text;
  }
}

function sendWaiting() {
  for (const [id, { data, resolve }] of waiting) {
    if (inFlight.size >= opening.callsAtOnce || bytesInFlight + data.length > opening.bytesAtOnce) return;
    waiting.delete(id);
    inFlight.set(id, { resolve, bytes: data.length });
    bytesInFlight += data.length;
    send(data);
  }
}

function upstreamObject(upstream) {
  // `await` and JSON.stringify look for these two on any object.
  const isTool = (name) => typeof name === "string" && name !== "then" && name !== "toJSON";
  return new Proxy({}, {
    get: (_, name) => (isTool(name) ? (args) => call(upstream, name, args) : undefined),
  });
}

async function speculate(given, { timeoutMs = BRANCH_MS } = {}) {
  if (!Array.isArray(given) || given.some((each) => typeof each !== "function")) {
    throw new TypeError("speculate takes an array of functions, such as [async () => …, async () => …]");
  }
  const outer = branches.getStore();
  const settled = await Promise.allSettled(given.map((work) => runBranch(work, timeoutMs, outer)));
  for (const [index, { status, reason }] of settled.entries()) {
    if (status === "rejected") {
      console.log(`speculate: branch ${index} failed: ${failure(reason).message.split("\n")[0]}`);
    }
  }
  return settled.filter(({ status }) => status === "fulfilled").map(({ value }) => value);
}

async function runBranch(work, timeoutMs, outer) {
  const branch = { ended: Boolean(outer?.ended), cancellations: new Set() };
  const end = () => {
    branch.ended = true;
    for (const cancel of branch.cancellations) cancel();
  };
  outer?.cancellations.add(end);
  const late = Promise.withResolvers();
  const timer = setTimeout(
    () => late.reject(new Error(`no result within ${timeoutMs} ms`)),
    Math.min(timeoutMs, 2 ** 31 - 1),
  );
  try {
    return await Promise.race([branches.run(branch, async () => work()), late.promise]);
  } finally {
    clearTimeout(timer);
    outer?.cancellations.delete(end);
    end();
  }
}

// ---- The program.

function failure(thrown) {
  if (!(thrown instanceof Error)) {
    return { name: "Uncaught", message: typeof thrown === "string" ? thrown : Deno.inspect(thrown) };
  }
  // That of Promise.any has neither a line nor a cause of its own.
  if (thrown instanceof AggregateError && thrown.errors?.length && !PLACE.test(thrown.stack)) {
    const { message, line } = failure(thrown.errors[0]);
    return { name: "AggregateError", message: `${thrown.message}. The first: ${message}`, line };
  }
  // A message may quote another error's stack. Only a mistake in TypeScript has its place there alone.
  const frames = String(thrown.stack).replace(`: ${thrown.message}\n`, "\n");
  // The module's first line is ours. An unclosed bracket is noticed only in its last.
  const line = (PLACE.exec(frames) ?? PLACE.exec(thrown.stack))?.[1] - 1;
  const lastLine = opening.code.trimEnd().split(/\r\n?|\n/).length;
  // Deno reports a mistake in TypeScript as a TypeError, with a drawing of the module's line.
  const syntax = /^SyntaxError: (.*)/.exec(String(thrown.message).replace(/\x1b\[[\d;]*m/g, ""));
  const { status, decisionId, approvalId } = thrown instanceof ToolError ? thrown : {};
  return {
    name: syntax ? "SyntaxError" : String(thrown.name).slice(0, 100),
    message: (syntax?.[1] ?? String(thrown.message)).replace(PLACE, "").slice(0, 2 ** 18),
    line: line ? Math.min(line, lastLine) : undefined,
    ...{ status, decisionId, approvalId },
  };
}

const thrownMessage = (thrown) => framed(toJson({ type: "throw", error: failure(thrown) }, {}));

async function lastMessage() {
  const upstreams = Object.fromEntries(opening.upstreams.map((name) => [name, upstreamObject(name)]));
  const scope = { speculate, upstreams: Object.setPrototypeOf(upstreams, null) };
  for (const [variable, name] of Object.entries(opening.variables)) {
    if (!(/^[A-Z]/.test(variable) && variable in globalThis)) scope[variable] = upstreams[name];
  }
  const source = `export default (${Object.keys(scope)}) => async function () {\n${opening.code}\n}`;
  try {
    const { default: program } = await import(MODULE + encodeURIComponent(source));
    const value = await program(...Object.values(scope))();
    return framed(`{"type":"return","value":${toJson(value, {})}}`);
  } catch (thrown) {
    return thrownMessage(thrown);
  }
}

console.error = console.warn = console.log;
addEventListener("error", (event) => {
  event.preventDefault();
  send(thrownMessage(event.error));
});
// Not fatal: a program often starts several calls, and awaits the one that failed only later.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason?.status !== "cancelled") {
    console.log(`not awaited when it failed: ${failure(event.reason).message.split("\n")[0]}`);
  }
});

// Rehearsals, so that the real program finds the compiler and this code warm. Deno's first two imports are slow.
for (const n of [1, 2, 3]) {
  const code = `const sum: number = ${n} + 1; return { sum }`;
  opening = { code, marker: "", upstreams: ["a"], variables: { a: "a" }, longestMessage: 99 };
  await lastMessage();
}
fromJson(decoder.decode(encoder.encode("{}"), { stream: true }));
Deno.stdout.writeSync(new Uint8Array());

const input = lines();
opening = parse((await input.next()).value ?? Deno.exit());
lastMessage().then(send);
for await (const line of input) {
  const answer = fromJson(line);
  const { resolve, bytes } = inFlight.get(answer.id);
  inFlight.delete(answer.id);
  bytesInFlight -= bytes;
  resolve(answer);
  sendWaiting();
}
