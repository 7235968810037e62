import { once } from "node:events";
import { createServer as createHttpServer, type IncomingMessage } from "node:http";
import { connect, createServer, type Server, type Socket } from "node:net";
import { onTestFinished } from "vitest";
import { listen, portOf } from "../../../tools/ports.js";

/** Listens until the test ends, and then cuts the connections. */
async function start(server: Server): Promise<{ address: string; sockets: Socket[] }> {
  const sockets: Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => undefined)));
  onTestFinished(async () => {
    for (const socket of sockets) socket.destroy();
    await once(server.close(), "close");
  });
  return { address: await listen(server), sockets };
}

function join(near: Socket, upstream: string): Socket {
  const far = connect({ host: "127.0.0.1", port: portOf(upstream), noDelay: true }).on("error", () => undefined);
  near.pipe(far).pipe(near);
  near.on("close", () => far.destroy());
  return far.on("close", () => near.destroy());
}

/** A proxy that gives each new connection to the next of these servers. */
export async function tcpProxy(...upstreams: string[]) {
  const pairs: [Socket, Socket][] = [];
  const server = createServer({ noDelay: true }, (near) => {
    pairs.push([near, join(near, upstreams[pairs.length % upstreams.length]!)]);
  });
  return {
    ...(await start(server)),
    /** Drops all that the open connections send from now on. New ones work. */
    goSilent(): void {
      for (const [near, far] of pairs) {
        near.unpipe(far).resume();
        far.unpipe(near).resume();
      }
    },
  };
}

/** An HTTP proxy that leads every CONNECT to `upstream`, or without one refuses it. */
export async function httpProxy(upstream?: string) {
  const requests: IncomingMessage[] = [];
  const server = createHttpServer().on("connect", (request, socket: Socket) => {
    requests.push(request);
    if (!upstream) return void socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    join(socket, upstream);
  });
  return { ...(await start(server)), requests };
}
