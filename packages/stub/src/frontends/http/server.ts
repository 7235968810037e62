import { createServer, type Server, type ServerOptions } from "node:http";
import { invalidArgument, LONGEST_TIMER_MS, messageOf } from "@x/protocol/internal";
import type { FrontEnd, FrontEndOptions, ServerService } from "../../contracts/service.js";
import { listen } from "../listen.js";
import { answerClientError } from "./client-errors.js";
import { Connections } from "./connections.js";
import { Cors } from "./cors.js";
import { Exchange } from "./exchange.js";
import { HttpRouter } from "./router.js";

const LONGEST_HEADERS_WAIT_MS = 60_000;

/** Serves `service` over HTTP, with Triton's routes. */
export async function startHttpFrontEnd(service: ServerService, options: FrontEndOptions): Promise<FrontEnd> {
  const { limits, budget, tls, corsOrigins } = options;
  const cors = corsOrigins?.length ? new Cors(corsOrigins) : undefined;
  const server = await makeServer(options);
  const connections = new Connections(server, budget, tls !== undefined);
  const settings = { limits, budget, connections, cors };
  const router = new HttpRouter(service, options);
  server.on("request", (request, response) => {
    const exchange = new Exchange(request, response, settings);
    const preflight = cors?.preflightHeaders(request);
    const refusal = connections.refusalOn(request.socket);
    if (preflight) exchange.reply(200, undefined, preflight);
    else if (refusal) exchange.replyError(refusal, undefined, ["connection", "close"]);
    else void router.handle(exchange);
  });
  server.on("clientError", (error, socket) => answerClientError(error, socket, limits, connections.isReplying(socket)));
  return {
    address: await listen(server, "HTTP", options),
    drain: () => connections.drain(),
    destroy: () => connections.destroy(),
  };
}

async function makeServer({ limits, tls }: FrontEndOptions): Promise<Server> {
  const receiveTimeoutMs = Math.min(limits.receiveTimeoutMs, LONGEST_TIMER_MS);
  const settings: ServerOptions = {
    requestTimeout: receiveTimeoutMs,
    headersTimeout: Math.min(receiveTimeoutMs, LONGEST_HEADERS_WAIT_MS),
    connectionsCheckingInterval: Math.ceil(Math.min(receiveTimeoutMs / 4, 5000)),
    // Like Triton, leave idle connections open: closing one races with the client's next request.
    keepAliveTimeout: 0,
    keepAlive: true,
    keepAliveInitialDelay: 60_000,
    requireHostHeader: false,
  };
  if (!tls) return createServer(settings);
  const https = await import("node:https");
  const mutual = tls.requireClientCertificate ?? false;
  try {
    return https.createServer({
      ...settings,
      cert: Buffer.from(tls.cert),
      key: Buffer.from(tls.key),
      ...(tls.ca !== undefined && { ca: Buffer.from(tls.ca) }),
      requestCert: mutual,
      rejectUnauthorized: mutual,
      handshakeTimeout: settings.headersTimeout,
    });
  } catch (cause) {
    throw invalidArgument(`the TLS certificate or key cannot be used: ${messageOf(cause)}`, { cause });
  }
}
