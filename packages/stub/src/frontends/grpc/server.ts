import { createServer as createHttp2Server, type ServerHttp2Session } from "node:http2";
import { createServer, type Socket } from "node:net";
import { createServer as createTlsServer, type Server as TlsServer } from "node:tls";
import type { InferenceError } from "@x/protocol";
import { invalidArgument, messageOf } from "@x/protocol/internal";
import { HTTP2_FRAME_BYTES } from "@x/protocol/internal/grpc";
import type { FrontEnd, ServerService, ServerTlsOptions } from "../../contracts/service.js";
import { listen } from "../listen.js";
import { awaitOpening } from "./opening.js";
import type { GrpcFrontEndOptions } from "./options.js";
import { Peer } from "./peer.js";
import { GrpcRouter } from "./router.js";

// The 64 KiB of HTTP/2's default allow 16 MB/s at a round trip of 4 ms.
const DEFAULT_WINDOW_BYTES = 4 * 1024 * 1024;
/** How long a connection with no calls left has to close by itself. An idle Python client never reads its socket. */
const LINGER_MS = 500;
/** How long a new connection may stay silent, unless `receiveTimeoutMs` is shorter. */
const OPENING_MS = 20_000;

/** A TCP connection that the server has accepted. */
interface Accepted {
  readonly socket: Socket;
  readonly refusal: InferenceError | undefined;
  readonly silence: NodeJS.Timeout;
  peer?: Peer;
}

const ignore = (): void => undefined;
/** A TLS socket has the same two ends as the TCP socket under it. */
const endsOf = (socket: Socket): string => `${socket.localAddress} ${socket.remoteAddress} ${socket.remotePort}`;

/** Serves `service` over gRPC: Triton's inference service and `grpc.health.v1`. */
export async function startGrpcFrontEnd(service: ServerService, options: GrpcFrontEndOptions): Promise<FrontEnd> {
  const { limits, budget, flowControlWindowBytes: windowBytes = DEFAULT_WINDOW_BYTES } = options;
  const router = new GrpcRouter(service, options);
  const connections = new Map<string, Accepted>();
  const sessionOptions = {
    settings: { initialWindowSize: windowBytes, maxFrameSize: HTTP2_FRAME_BYTES },
    // The server's budget bounds memory. Node's own limit would refuse calls while a large reply is being sent.
    maxSessionMemory: Number.MAX_SAFE_INTEGER,
    // Otherwise Node drops a header whose value ends in a space, which gRPC allows. Node 22.17 brought this option.
    strictFieldWhitespaceValidation: false,
  };
  const http2 = createHttp2Server(sessionOptions);

  const attach = (session: ServerHttp2Session, accepted: Accepted): void => {
    const peer = (accepted.peer = new Peer(session, () => void accepted.socket.destroy(), accepted.refusal, options));
    session.setLocalWindowSize(windowBytes);
    session.on("stream", (stream, headers) => router.serve(stream.on("error", ignore), headers, peer));
  };
  const open = (socket: Socket): void => {
    const accepted = connections.get(endsOf(socket.on("error", ignore)));
    if (!accepted) return void socket.destroy();
    awaitOpening(socket, windowBytes, (connection) => {
      clearTimeout(accepted.silence);
      const onSession = (session: ServerHttp2Session): void => attach(session, accepted);
      // Node makes the session at once, or not at all if a TLS client did not ask for HTTP/2.
      http2.on("session", onSession).emit("connection", connection);
      http2.off("session", onSession);
    });
  };
  const tls = options.tls && tlsServer(options.tls).on("secureConnection", open);
  const listener = createServer({ noDelay: true }, (socket) => {
    // A connection that was reset before it was accepted has no ends.
    if (socket.remotePort === undefined) return void socket.destroy();
    const ends = endsOf(socket);
    const silence = setTimeout(() => socket.destroy(), Math.min(limits.receiveTimeoutMs, OPENING_MS)).unref();
    connections.set(ends, { socket, silence, refusal: budget.connect(socket) });
    socket.once("close", () => {
      clearTimeout(silence);
      if (connections.get(ends)?.socket === socket) connections.delete(ends);
    });
    if (tls) tls.emit("connection", socket.on("error", ignore));
    else open(socket);
  });
  const address = await listen(listener, "gRPC", options);
  const sweep = setInterval(() => router.checkProgress(), Math.min(limits.receiveTimeoutMs / 4, 5000)).unref();
  const closed = new Promise<void>((resolve) => listener.once("close", resolve)).then(() => clearInterval(sweep));

  const destroy = (): void => {
    listener.close();
    for (const { socket } of connections.values()) socket.destroy();
  };
  return {
    address,
    destroy,
    async drain() {
      listener.close();
      for (const { socket, peer } of connections.values()) {
        if (peer) peer.retire();
        else socket.destroy();
      }
      await router.drain();
      const linger = setTimeout(destroy, LINGER_MS);
      await closed;
      clearTimeout(linger);
    },
  };
}

function tlsServer({ cert, key, ca, requireClientCertificate = false }: ServerTlsOptions): TlsServer {
  try {
    return createTlsServer({
      cert: Buffer.from(cert),
      key: Buffer.from(key),
      ca: ca === undefined ? undefined : Buffer.from(ca),
      requestCert: requireClientCertificate,
      ALPNProtocols: ["h2"],
    });
  } catch (cause) {
    throw invalidArgument(`the TLS certificate or key cannot be used: ${messageOf(cause)}`, { cause });
  }
}
