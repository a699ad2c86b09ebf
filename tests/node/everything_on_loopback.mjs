// node everything_on_loopback.mjs SERVER streamableHttp|sse PORT
// The server itself listens on every interface.
import net from "node:net";

const [server, transport, port] = process.argv.slice(2);
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (_port, ready) {
  return listen.call(this, Number(port), "127.0.0.1", ready);
};
process.argv.splice(2, 3, transport);
await import(server);
