import { createServer } from "node:http";
import { messageOf } from "@x/protocol/internal";
import type { FrontEnd, FrontEndOptions } from "../contracts/service.js";
import { listen } from "./listen.js";

/** Serves `GET /metrics`. */
export async function startMetricsEndpoint(render: () => Promise<string>, options: FrontEndOptions): Promise<FrontEnd> {
  const server = createServer((request, response) => {
    const reply = (status: number, text: string): void => {
      response.writeHead(status, { "content-type": "text/plain; version=0.0.4; charset=utf-8" }).end(text);
    };
    if (!/^\/metrics\/?(\?|$)/.test(request.url ?? "")) return reply(404, "This port serves only /metrics\n");
    if (request.method !== "GET") return reply(405, "Method Not Allowed\n");
    render().then(
      (text) => reply(200, text),
      (error: unknown) => reply(500, `${messageOf(error)}\n`),
    );
  });
  const address = await listen(server, "metrics", options);
  const destroy = (): void => server.close().closeAllConnections();
  return {
    address,
    // A scrape is not worth waiting for.
    drain: async () => destroy(),
    destroy,
  };
}
