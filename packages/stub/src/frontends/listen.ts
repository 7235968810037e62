import { once } from "node:events";
import type { AddressInfo, Server } from "node:net";
import { InferenceError } from "@x/protocol";
import { messageOf } from "@x/protocol/internal";
import type { FrontEndOptions } from "../contracts/service.js";

/** A burst of new connections waits in the kernel, where Node's default of 511 would drop some. */
const BACKLOG = 4096;
const MOST_REFUSED_CONNECTIONS = 1024;

/** Makes a server listen, and gives its `host:port`. */
export async function listen(
  server: Server,
  protocol: "HTTP" | "gRPC" | "metrics",
  { host, port, log, limits }: FrontEndOptions,
): Promise<string> {
  const name = host.includes(":") ? `[${host}]` : host;
  // Connections over the limit stay open briefly, to be told why. Past this many, they are closed without a word.
  server.maxConnections = limits.maxConnections + MOST_REFUSED_CONNECTIONS;
  try {
    await once(server.listen({ host, port, backlog: BACKLOG }), "listening");
  } catch (cause) {
    throw new InferenceError("UNAVAILABLE", `cannot listen for ${protocol} on ${name}:${port}: ${messageOf(cause)}`, {
      cause,
    });
  }
  // Such as running out of descriptors while accepting. The server goes on listening.
  server.on("error", (error) => log.error(`${protocol} server: ${error.message}`));
  return `${name}:${(server.address() as AddressInfo).port}`;
}
