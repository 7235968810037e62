import type { Socket } from "node:net";
import type { Endpoint, TlsOptions } from "@x/client";
import type { buildConnector as Connector, Client, Dispatcher } from "undici";
import type { HttpOptions, UndiciOptions } from "../../options.js";
import { originOf } from "../common.js";
import type { SendPlan } from "../sender.js";
import { type ReadTarget, sharedReads } from "./shared-reads.js";

/** What is used of undici. */
export type Undici = Pick<typeof import("undici"), "buildConnector" | "Client">;

/** What the connections to one server have in common. */
export interface ConnectionSettings {
  readonly servername: string | undefined;
  readonly makeClient: (connect: Connector.connector) => Client;
  /** Gives the function that opens a connection's sockets. */
  readonly connector: (target: ReadTarget) => Connector.connector;
}

/** Turns the client's options into undici's. */
export function connectionSettings(
  { buildConnector, Client }: Undici,
  endpoint: Endpoint,
  tls: TlsOptions,
  options: HttpOptions,
): ConnectionSettings {
  const { keepAlive = true, connectTimeoutMs, undici: { connect, ...passed } = {} } = options;
  const { idleTimeoutMs, probeDelayMs } = typeof keepAlive === "object" ? keepAlive : {};
  const socketOptions = defined({
    timeout: passed.connectTimeout ?? connectTimeoutMs,
    keepAliveInitialDelay: probeDelayMs,
    socketPath: passed.socketPath,
    maxCachedSessions: passed.maxCachedSessions,
    autoSelectFamily: passed.autoSelectFamily,
    autoSelectFamilyAttemptTimeout: passed.autoSelectFamilyAttemptTimeout,
    ...(endpoint.secure && tls),
    ...(typeof connect === "object" && connect),
  }) as Connector.BuildOptions;
  // TLS connections share a connector, and with it their cache of sessions.
  const shared = typeof connect === "function" ? connect : endpoint.secure ? buildConnector(socketOptions) : undefined;
  const clientOptions = defined({
    // The client runs the deadline. undici's own 300 s would end a slow model load or a late first token.
    headersTimeout: 0,
    bodyTimeout: 0,
    keepAliveTimeout: idleTimeoutMs,
    ...passed,
    pipelining: keepAlive ? 1 : 0,
    allowH2: false,
  }) as UndiciOptions;
  return {
    servername: tls.servername,
    makeClient: (connect) => new Client(originOf(endpoint), { ...clientOptions, connect }),
    connector: (target) => shared ?? buildConnector({ ...socketOptions, onread: sharedReads(target) }),
  };
}

/** One connection, which carries one call at a time. It connects on first use, and again after it has been closed. */
export class Connection implements ReadTarget {
  socket: Socket | undefined;
  copiesReads = false;
  /** Whether the present socket has carried a reply, and so may since have been closed by the other side. */
  isReused = false;
  readonly #client: Client;

  constructor(settings: ConnectionSettings, onDisconnect: () => void) {
    const { servername } = settings;
    const open: (...args: Parameters<Connector.connector>) => unknown = settings.connector(this);
    const connect: Connector.connector = (target, callback) => {
      this.isReused = false;
      // undici's own connector returns its socket at once, which lets a cancelled call stop connecting.
      const opening = open(servername ? { ...target, servername } : target, (...result) => {
        this.socket = result[1] ?? undefined;
        callback(...result);
      });
      if (typeof opening === "object" && opening && "destroy" in opening) this.socket = opening as Socket;
    };
    this.#client = settings.makeClient(connect);
    this.#client.on("disconnect", onDisconnect);
  }

  /** Whether the socket still holds bytes of the last request, as it does when a server answers early. */
  get isWriting(): boolean {
    return (this.socket?.writableLength ?? 0) > 0;
  }

  dispatch({ path, headers, body }: SendPlan<unknown>, handler: Dispatcher.DispatchHandler): void {
    if (body && body.chunks.length > 1) headers.push("content-length", String(body.byteSize));
    const request = {
      method: body ? "POST" : "GET",
      path,
      headers,
      // undici's documentation allows any iterable of chunks, though its types do not.
      body: body?.chunks.length === 1 ? body.chunks[0] : body?.chunks,
      idempotent: false,
    };
    this.#client.dispatch(request as Dispatcher.DispatchOptions, handler);
  }

  /** Closes for good. From the moment that this returns, no memory of a request is read. */
  destroy(): void {
    this.copiesReads = false;
    this.#client.destroy(() => {});
    this.socket?.destroy();
  }
}

function defined(options: object): object {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}
