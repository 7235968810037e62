import type { IncomingHttpHeaders } from "node:http";
import type { Socket } from "node:net";
import { InferenceError } from "@x/protocol";
import { replyError } from "@x/protocol/http";
import type { Dispatcher } from "undici";
import { readReplyHead } from "../../replies/head.js";
import type { ReplyDecoder, SendPlan } from "../sender.js";
import type { Connection } from "./connection.js";
import { connectionError, type Progress } from "./failures.js";
import { isStaleRead } from "./shared-reads.js";

/** Where an exchange's connection comes from. */
export interface Lender {
  readonly address: string;
  giveBack(connection: Connection, isReusable: boolean): void;
}

/** One request on one connection, as undici's handler. */
export class UndiciHandler<Result> implements Dispatcher.DispatchHandler {
  readonly #lender: Lender;
  readonly #connection: Connection;
  readonly #resolve: (result: Result | Promise<Result>) => void;
  readonly #reject: (error: InferenceError) => void;
  /** Dropped when the exchange has settled. */
  #plan: SendPlan<Result> | undefined;
  #decoder: ReplyDecoder<Result> | undefined;
  #progress: Progress = "unsent";
  #bytesReadBefore = 0;
  #stopListening: (() => void) | undefined;

  constructor(
    lender: Lender,
    connection: Connection,
    plan: SendPlan<Result>,
    resolve: (result: Result | Promise<Result>) => void,
    reject: (error: InferenceError) => void,
  ) {
    this.#lender = lender;
    this.#connection = connection;
    this.#plan = plan;
    this.#resolve = resolve;
    this.#reject = reject;
  }

  begin(): void {
    const plan = this.#plan!;
    this.#stopListening = plan.cancellation.onCancel((reason) => this.#fail(reason));
    this.#connection.dispatch(plan, this);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    // Whether a request may be sent again is the client's decision, never undici's.
    if (this.#progress !== "unsent") return controller.abort(new Error("the connection was reset"));
    const { socket, isReused } = this.#connection;
    this.#progress = isReused ? "sent-on-reused" : "sent";
    this.#bytesReadBefore = socket?.bytesRead ?? 0;
    if (socket && (this.#plan?.body?.chunks.length ?? 0) > 1) corkBriefly(socket);
  }

  onResponseStart(controller: Dispatcher.DispatchController, status: number, headers: IncomingHttpHeaders): void {
    this.#progress = "replying";
    const plan = this.#plan;
    if (status < 200 || !plan) return;
    try {
      const head = readReplyHead(status, (name) => lastValue(headers[name]));
      this.#decoder = plan.receive(head, () => this.#plan && controller.resume());
      this.#connection.copiesReads = !plan.isStream;
    } catch (error) {
      this.#fail(replyError(error, this.#lender.address));
    }
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    try {
      if (isStaleRead(chunk)) throw new InferenceError("INTERNAL", STALE_READ);
      this.#decoder?.push(chunk);
      if (this.#decoder?.isFull) controller.pause();
    } catch (error) {
      this.#fail(replyError(error, this.#lender.address));
    }
  }

  onResponseEnd(): void {
    const decoder = this.#decoder;
    if (!decoder) return;
    const { address } = this.#lender;
    this.#settle(!this.#connection.isWriting);
    try {
      const result = decoder.end();
      this.#resolve(
        result instanceof Promise ? result.catch((error) => Promise.reject(replyError(error, address))) : result,
      );
    } catch (error) {
      this.#reject(replyError(error, address));
    }
  }

  onResponseError(_: Dispatcher.DispatchController, cause: Error): void {
    if (!this.#plan) return;
    // Part of a reply's head is an answer too: the connection was not stale.
    const hasRead = this.#progress !== "unsent" && (this.#connection.socket?.bytesRead ?? 0) > this.#bytesReadBefore;
    this.#fail(connectionError(cause, this.#lender.address, hasRead ? "replying" : this.#progress));
  }

  #fail(error: InferenceError): void {
    if (!this.#plan) return;
    this.#settle(false);
    this.#reject(error);
  }

  #settle(isReusable: boolean): void {
    this.#plan = this.#decoder = undefined;
    this.#stopListening?.();
    this.#connection.isReused = true;
    this.#connection.copiesReads = false;
    this.#lender.giveBack(this.#connection, isReusable);
  }
}

const STALE_READ =
  "this version of undici held back part of a reply, which the client cannot handle; pass the option { fetch } to avoid undici";

/** undici makes a system call for each chunk of a body. Corked, the JSON leaves with the tensor that follows it. */
function corkBriefly(socket: Socket): void {
  socket.cork();
  // A tick that is asked for from a promise callback comes after all of those.
  queueMicrotask(() => process.nextTick(() => socket.uncork()));
}

function lastValue(value: string | string[] | undefined): string | undefined {
  return (Array.isArray(value) ? value.at(-1) : value)?.trim();
}
