import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { AddressInfo } from "node:net";
import type { InferenceClient } from "@x/client";
import { openaiHandler, type OpenAIHandlerOptions } from "@x/llm/openai";
import { invalidArgument, messageOf, oneLine } from "@x/protocol/internal";
import type { ServerTlsOptions } from "@x/stub";
import { toNodeHandler } from "srvx/node";
import { note } from "../output.js";

/** Where a gateway listens, and what it answers with. */
export interface GatewayOptions extends OpenAIHandlerOptions {
  readonly host: string;
  readonly port: number;
  readonly tls: ServerTlsOptions | undefined;
}

/** OpenAI's API on a port. */
export interface Gateway {
  /** What a client takes as its base URL. */
  readonly url: string;
  /** Lets the answers in progress finish within `timeoutMs`, cuts the rest, and gives whether all ended in time. */
  close(timeoutMs: number): Promise<boolean>;
}

/** Longer than load balancers keep an idle connection, so that they never send on one that is being closed. */
const KEEP_ALIVE_MS = 75_000;
/** Node's 511 would make a burst of callers wait a second for their retry. */
const BACKLOG = 4096;

/** Serves `openaiHandler` for a client, and `/health/ready` for probes. */
export async function startGateway(client: InferenceClient, options: GatewayOptions): Promise<Gateway> {
  const { host, port, tls, ...handlerOptions } = options;
  const handle = openaiHandler(client, {
    onError: (error, { method, url }) => note(`error: ${method} ${new URL(url).pathname}: ${error.message}`),
    ...handlerOptions,
  });
  const answer = toNodeHandler(handle) as RequestListener;
  const server = createListener(tls, (request, response) => {
    // An idle connection would otherwise hold a shutdown up until its deadline.
    response.once("close", () => server.listening || server.closeIdleConnections());
    if (request.url !== "/health/ready") return answer(request, response);
    const ready = client.isServerReady({ timeoutMs: 5000, retry: false }).catch(() => false);
    void ready.then((isReady) => response.writeHead(isReady ? 200 : 503).end());
  });
  server.keepAliveTimeout = KEEP_ALIVE_MS;
  await once(server.listen({ host: host.replace(/^\[(.*)\]$/, "$1"), port, backlog: BACKLOG }), "listening").catch(
    (cause: NodeJS.ErrnoException) => {
      const reason = cause.code === "EADDRINUSE" ? "the port is in use; choose another" : messageOf(cause);
      throw invalidArgument(`cannot serve the OpenAI API on ${oneLine(host)}:${port}: ${reason}`, { cause });
    },
  );
  // A failed accept, for want of descriptors, must not end the answers in progress.
  server.on("error", (error) => note(`error: ${error.message}`));

  const { address, family, port: boundPort } = server.address() as AddressInfo;
  if (!/^(127\.|::1$)/.test(address) && options.apiKey === undefined && !tls?.requireClientCertificate)
    note(`warning: the OpenAI API on ${address} has no API key, so anyone who can reach it can use the models`);
  return {
    url: `${tls ? "https" : "http"}://${family === "IPv6" ? `[${address}]` : address}:${boundPort}/v1`,
    async close(timeoutMs) {
      let isInTime = true;
      const timer = setTimeout(() => {
        isInTime = false;
        server.closeAllConnections();
      }, timeoutMs);
      await once(server.close(), "close");
      clearTimeout(timer);
      return isInTime;
    },
  };
}

function createListener(tls: ServerTlsOptions | undefined, listener: RequestListener): Server {
  if (!tls) return createServer(listener);
  const [cert, key, ca] = [tls.cert, tls.key, tls.ca].map((pem) => pem && Buffer.from(pem));
  const mutual = tls.requireClientCertificate ?? false;
  try {
    return createTlsServer({ cert, key, ca, requestCert: mutual, rejectUnauthorized: mutual }, listener);
  } catch (cause) {
    throw invalidArgument(`cannot use the TLS certificate and key: ${messageOf(cause)}; give a matching pair as PEM`);
  }
}
