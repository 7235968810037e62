import type { IncomingHttpHeaders, ServerHttp2Stream } from "node:http2";
import { Cancellation, InferenceError, type Limits, type Span } from "@x/protocol";
import { clockMs, invalidArgument, limitError, LONGEST_TIMER_MS, quote, setOwn } from "@x/protocol/internal";
import type { EncodedMessage } from "@x/protocol/grpc";
import { MessageReader, type MessageSink, parseTimeout } from "@x/protocol/internal/grpc";
import type { Account } from "../../budget/account.js";
import type { CoreCall, FrontEndOptions } from "../../contracts/service.js";
import type { Peer } from "./peer.js";
import { type CompressionLevel, ReplyWriter } from "./reply-writer.js";

/** The headers that belong to gRPC itself, and are not the caller's metadata. */
const PROTOCOL_HEADERS = new Set([
  "accept-encoding",
  "content-type",
  "grpc-accept-encoding",
  "grpc-encoding",
  "grpc-timeout",
  "te",
]);

/** What a method does with its call. */
export interface Handler {
  /** One request message. The next comes only after `read()`. */
  onMessage(bytes: Uint8Array): void;
  /** No more messages will come: the caller has none, or with `error`, the next one was refused. */
  onHalfClose(error: InferenceError | undefined): void;
  /** The server is stopping. */
  onDrain?(): void;
  /** Whether the caller may take any time to begin a message. */
  readonly mayIdle: boolean;
}

/** One gRPC call on the server: its headers, its messages in both directions, and its end. */
export class ServerRpc implements MessageSink {
  /** Fires when the caller cancels, its deadline passes, its connection is lost, or the call fails. */
  readonly cancellation = new Cancellation();
  readonly headers: Record<string, string> = {};
  readonly limits: Limits;
  readonly account: Account;
  readonly #peer: Peer;
  readonly #options: FrontEndOptions;
  readonly #reader: MessageReader;
  readonly #writer: ReplyWriter;
  readonly #timeout: string | undefined;
  #handler: Handler | undefined;
  #deadlineMs: number | undefined;
  #deadlineTimer: NodeJS.Timeout | undefined;
  #isFinished = false;
  #isReading = false;
  #waitingSinceMs: number | undefined;
  /** What the account holds for messages that the handler has, and the core has not. */
  #reservedBytes = 0;

  /** `onClosed` runs once the call is over, whichever side ended it. */
  constructor(
    stream: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
    peer: Peer,
    options: FrontEndOptions,
    compression: CompressionLevel,
    onClosed: () => void,
  ) {
    const limits = (this.limits = options.limits);
    const account = (this.account = options.budget.open((reason) => this.#cutOff(reason)));
    this.#peer = peer;
    this.#options = options;
    this.#timeout = headers["grpc-timeout"] as string | undefined;
    for (const name in headers) {
      if (name[0] !== ":" && !PROTOCOL_HEADERS.has(name) && !name.endsWith("-bin"))
        setOwn(this.headers, name, String(headers[name]));
    }
    const encoding = headers["grpc-encoding"] as string | undefined;
    const reserve = (bytes: number): void => account.receive(bytes);
    this.#reader = new MessageReader(stream, { limits, subject: "request", encoding, reserve }, this);
    const takesGzip = compression !== "none" && /\bgzip\b/.test(String(headers["grpc-accept-encoding"]));
    this.#writer = new ReplyWriter(stream, account, takesGzip ? compression : "none", () => {
      this.#reader.stop();
      if (!this.#isFinished) this.#stop(this.#reasonForLeaving());
      account.close();
      onClosed();
    });
    // Node says "close" only after the rest of the socket's read, which may hold a thousand more resets.
    stream.on("aborted", () => peer.countReset());
  }

  /** Starts the deadline, and reads the first message. */
  start(handler: Handler): void {
    if (this.#timeout !== undefined) {
      const timeoutMs = parseTimeout(this.#timeout);
      if (timeoutMs === undefined)
        return this.fail(invalidArgument(`grpc-timeout is ${quote(this.#timeout)}, which is not a time such as 500m`));
      this.#deadlineMs = clockMs() + timeoutMs;
      const expire = (): void => this.fail(new InferenceError("DEADLINE_EXCEEDED", "Deadline exceeded"));
      if (timeoutMs <= LONGEST_TIMER_MS) this.#deadlineTimer = setTimeout(expire, timeoutMs);
    }
    this.#handler = handler;
    this.read();
  }

  onMessage(bytes: Uint8Array, reservedBytes: number): void {
    this.#isReading = false;
    this.#waitingSinceMs = undefined;
    this.#reservedBytes += reservedBytes;
    this.#handler?.onMessage(bytes);
  }

  onEnd(error: InferenceError | undefined, isCutShort: boolean): void {
    this.#isReading = false;
    // Node also ends the reading side of a stream that has been reset, which is no half-close.
    if (this.#writer.isReset) return;
    if (isCutShort) this.fail(invalidArgument("the call ended in the middle of a message"));
    else this.#handler?.onHalfClose(error);
  }

  /** Stops counting the messages that have been read, since the core is about to count them. */
  handOver(): void {
    this.account.received(this.#reservedBytes);
    this.#reservedBytes = 0;
  }

  /** What goes to the core with a request. */
  call(span?: Span, spent?: ArrayBufferLike[], takesErrors = false): CoreCall {
    const { cancellation, headers, account } = this;
    const dropConnection = this.#peer.drop;
    return { cancellation, headers, account, span, spent, takesErrors, deadlineMs: this.#deadlineMs, dropConnection };
  }

  /** Starts the span of one request, under the caller's. */
  startSpan(name: "infer" | "inferStream", model: string): Span | undefined {
    const { traceparent, tracestate } = this.headers;
    return this.#options.tracer?.startSpan(name, { model, transport: "grpc" }, traceparent, { tracestate });
  }

  /** Asks for the next message. The handler may get it before this returns. */
  read(): void {
    if (this.#isReading || this.#isFinished) return;
    this.#isReading = true;
    this.#reader.read();
  }

  /** While the caller is not keeping up, a promise for when it has caught up or left. */
  get room(): Promise<void> | undefined {
    return this.#writer.room;
  }

  /** Sends a message, whose tensors are read until the socket has taken them. Then frees what was in `spent`. */
  send(message: EncodedMessage, spent?: ArrayBufferLike[]): void {
    if (!this.#isFinished) this.#writer.send(message, spent?.splice(0));
  }

  /** Ends the call with OK. */
  finish(trailer?: string): void {
    if (this.#isFinished) return;
    this.#isFinished = true;
    clearTimeout(this.#deadlineTimer);
    this.#writer.end(undefined, trailer);
  }

  /** Ends the call with an error, after the replies that have been sent, and cancels whatever still runs for it. */
  fail(error: InferenceError): void {
    if (this.#isFinished) return;
    const isLate = error.code === "DEADLINE_EXCEEDED";
    this.#stop(isLate ? error : new InferenceError("CANCELLED", "the call has failed", { cause: error }));
    this.#writer.end(error);
    // The client's own timer fires too, and its reset crosses this status.
    if (isLate) this.#peer.countReset();
  }

  /** Tells the handler that the server is stopping. */
  drain(): void {
    this.#handler?.onDrain?.();
  }

  /** Called now and then: fails the call if a message has been on its way for too long. */
  checkProgress(nowMs: number): void {
    if (!this.#isReading || (this.#handler?.mayIdle && !this.#reader.isPartial)) return;
    const waitedMs = Math.round(nowMs - (this.#waitingSinceMs ??= nowMs));
    if (waitedMs <= this.limits.receiveTimeoutMs) return;
    const error = limitError(this.limits, "receiveTimeoutMs", waitedMs, "the request has been arriving for");
    this.fail(error.with({ code: "DEADLINE_EXCEEDED" }));
  }

  /** A status would wait behind the replies that the caller is not reading, so the reason goes to the log. */
  #cutOff(reason: InferenceError): void {
    this.#options.log.warn(`A gRPC call was reset: ${reason.details}`);
    this.#stop(reason);
    this.#writer.reset();
  }

  #reasonForLeaving(): InferenceError {
    return this.#deadlineMs !== undefined && clockMs() >= this.#deadlineMs
      ? new InferenceError("DEADLINE_EXCEEDED", "the caller's deadline has passed")
      : new InferenceError("CANCELLED", "the caller cancelled the call, or its connection was lost");
  }

  #stop(reason: InferenceError): void {
    this.#isFinished = true;
    clearTimeout(this.#deadlineTimer);
    this.#reader.stop();
    this.account.received();
    this.cancellation.cancel(reason);
    this.#writer.makeRoom();
  }
}
