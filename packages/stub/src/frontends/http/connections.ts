import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { type Cancellation, InferenceError } from "@x/protocol";
import type { Account } from "../../budget/account.js";
import type { ServerBudget } from "../../budget/server-budget.js";

/** A call in flight, as its connection sees it. */
interface OpenCall {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  readonly cancellation: Cancellation;
  readonly account: Account;
}

/** A server's connections and the calls on them: cancels a call whose caller is gone, and drains. */
export class Connections {
  readonly #server: Server;
  /** Every TCP connection, those still in a TLS handshake included. */
  readonly #accepted = new Set<Duplex>();
  /** The unanswered calls of each connection that has carried one. Pipelining can put several on one. */
  readonly #calls = new Map<Duplex, Set<OpenCall>>();
  readonly #refusals = new WeakMap<Duplex, InferenceError>();
  #callCount = 0;
  #closed: Promise<void> | undefined;

  constructor(server: Server, budget: ServerBudget, isSecure: boolean) {
    this.#server = server;
    server.on("connection", (socket: Duplex) => {
      this.#accepted.add(socket);
      socket.once("close", () => this.#accepted.delete(socket));
    });
    server.on(isSecure ? "secureConnection" : "connection", (socket: Duplex) => {
      const refusal = budget.connect(socket);
      if (refusal) this.#refusals.set(socket, refusal);
    });
    // close() calls this. Node's own takes a connection for idle while a large reply is still being flushed.
    server.closeIdleConnections = () => {
      for (const [socket, calls] of this.#calls) if (calls.size === 0) socket.destroy();
    };
  }

  /** Whether the server has stopped listening. */
  get draining(): boolean {
    return this.#closed !== undefined;
  }

  /** The answer to every call on a connection that is over the limit. */
  refusalOn(socket: Duplex): InferenceError | undefined {
    return this.#refusals.get(socket);
  }

  /** Counts a call as in flight until its reply is flushed, and cancels it if its connection goes first. */
  track(call: OpenCall): void {
    const { socket } = call.request;
    const calls = this.#calls.get(socket) ?? this.#watch(socket);
    calls.add(call);
    this.#callCount++;
    call.response.on("finish", () => {
      if (!calls.delete(call)) return;
      call.account.close();
      if (this.draining && calls.size === 0) socket.destroySoon();
      this.#release(1);
    });
  }

  /** Whether a reply has begun on `socket` and is not yet whole. */
  isReplying(socket: Duplex): boolean {
    return [...(this.#calls.get(socket) ?? [])].some(({ response }) => response.headersSent);
  }

  /** Stops listening and closes idle connections; resolves when the calls in flight have been answered. */
  drain(): Promise<void> {
    this.#closed ??= new Promise((resolve) => this.#server.close(() => resolve()));
    this.#release(0);
    return this.#closed;
  }

  /** Stops listening and cuts every connection. */
  destroy(): void {
    void this.drain();
    this.#cutAll();
  }

  #watch(socket: Duplex): Set<OpenCall> {
    const calls = new Set<OpenCall>();
    this.#calls.set(socket, calls);
    socket.once("close", () => {
      this.#calls.delete(socket);
      const lost = [...calls];
      calls.clear();
      for (const { cancellation, account } of lost) {
        account.close();
        cancellation.cancel(new InferenceError("CANCELLED", "request cancelled: the client's connection closed"));
      }
      this.#release(lost.length);
    });
    return calls;
  }

  #release(count: number): void {
    this.#callCount -= count;
    // What is left has sent no whole request, and must not hold the server open.
    if (this.draining && this.#callCount === 0) this.#cutAll();
  }

  #cutAll(): void {
    for (const socket of [...this.#calls.keys(), ...this.#accepted]) socket.destroy();
  }
}
