import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { connect, isIP, isIPv6, type OnReadOpts, type Socket } from "node:net";
import { unescape } from "node:querystring";
import { setTimeout as sleep } from "node:timers/promises";
import { checkServerIdentity, connect as connectTls, type ConnectionOptions, type SecureContext } from "node:tls";
import type { Endpoint, TlsOptions } from "@x/client";
import { clockMs, messageOf } from "@x/protocol/internal";
import { proxyFailure, proxyFor } from "../proxy.js";

/** After this many failures in a row, attempts are spaced out. The pause is short, since calls wait through it. */
const FREE_FAILURES = 3;
const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 250;

/** How a connection is secured. */
export interface Security extends Pick<TlsOptions, "servername" | "rejectUnauthorized"> {
  readonly secureContext: SecureContext;
}

/** Opens sockets to one server: through the environment's proxy, with TLS, and backing off while they fail. */
export class Dialer {
  readonly #endpoint: Endpoint;
  readonly #security: Security | undefined;
  #failures = 0;
  #notBeforeMs = 0;

  constructor(endpoint: Endpoint, security: Security | undefined) {
    this.#endpoint = endpoint;
    this.#security = security;
  }

  /** Gives a socket that is ready for HTTP/2. `onSocket` is handed each one as it is made, and has to close them. */
  async dial(signal: AbortSignal, onSocket: (socket: Socket) => void): Promise<Socket> {
    const pauseMs = this.#notBeforeMs - clockMs();
    if (pauseMs > 0) await sleep(pauseMs, undefined, { signal });
    const { host, port } = this.#endpoint;
    const proxy = proxyFor(this.#endpoint);
    const security = this.#security && this.#tlsOptions(this.#security);
    const ready = async (socket: Socket, event: string): Promise<Socket> => {
      onSocket(socket.setNoDelay());
      await once(socket, event, { signal });
      return socket;
    };
    if (!proxy && security)
      return ready(
        resumable((onread) => connectTls({ ...security, host, port, ...onread })),
        "secureConnect",
      );
    if (!proxy)
      return ready(
        resumable((onread) => connect({ host, port, ...onread })),
        "connect",
      );

    const address = { host: proxy.hostname.replace(/^\[|\]$/g, ""), port: Number(proxy.port || 80), noDelay: true };
    // Deno cannot run TLS over a socket that has `onread`.
    const socket = security ? connect(address) : resumable((onread) => connect({ ...address, ...onread }));
    onSocket(socket);
    await this.#tunnel(socket, proxy, signal);
    return security ? ready(connectTls({ ...security, socket }), "secureConnect") : socket;
  }

  /** Hears whether the server went on to answer in HTTP/2. */
  report(hasWorked: boolean): void {
    this.#failures = hasWorked ? 0 : this.#failures + 1;
    const pauseMs = Math.min(FIRST_PAUSE_MS * 2 ** (this.#failures - FREE_FAILURES), LONGEST_PAUSE_MS);
    this.#notBeforeMs = this.#failures < FREE_FAILURES ? 0 : clockMs() + pauseMs * (0.5 + Math.random() / 2);
  }

  async #tunnel(socket: Socket, proxy: URL, signal: AbortSignal): Promise<void> {
    const { host, port } = this.#endpoint;
    const target = `${isIPv6(host) ? `[${host}]` : host}:${port}`;
    const user = Buffer.from(unescape(`${proxy.username}:${proxy.password}`)).toString("base64");
    const headers = { host: target, ...(proxy.username && { "proxy-authorization": `Basic ${user}` }) };
    const asking = request({ method: "CONNECT", path: target, headers, createConnection: () => socket });
    const answer = once(asking.on("error", () => undefined).end(), "connect", { signal });
    const [{ statusCode }, , early] = (await answer.catch((cause: unknown) => {
      throw new Error(proxyFailure(proxy, `cannot be reached (${messageOf(cause)})`), { cause });
    })) as [IncomingMessage, Socket, Buffer];
    if (statusCode !== 200) throw new Error(proxyFailure(proxy, `refused with HTTP ${statusCode}`));
    if (early.length > 0) socket.unshift(early);
  }

  #tlsOptions({ secureContext, servername, rejectUnauthorized }: Security): ConnectionOptions {
    const name = servername ?? this.#endpoint.hostname ?? this.#endpoint.host;
    return {
      secureContext,
      ALPNProtocols: ["h2"],
      // TLS forbids an IP address as the server's name.
      ...(!isIP(name) && { servername: name }),
      ...(rejectUnauthorized !== undefined && { rejectUnauthorized }),
      checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
    };
  }
}

/**
 * Only on a socket with `onread` does `resume()` start a reading that has stopped, which the stall guard needs. Until
 * HTTP/2 takes the socket over, its bytes are passed on as any socket's are.
 */
function resumable(make: (options: { onread: OnReadOpts }) => Socket): Socket {
  const callback = (size: number, buffer: Uint8Array): boolean => {
    socket.push(Buffer.from(buffer.subarray(0, size)));
    return true;
  };
  const socket = make({ onread: { buffer: Buffer.allocUnsafeSlow(64 * 1024), callback } });
  return socket;
}
