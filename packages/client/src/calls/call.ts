import { type CallContext, Cancellation, type Compression, InferenceError, type Span } from "@x/protocol";
import { clockMs, quote, setOwn } from "@x/protocol/internal";
import { checkDuration, isKeyed, wrongValue } from "../options/check.js";
import { checkCompression, type ClientSettings } from "../options/client.js";
import {
  type CheckedHeaders,
  checkHeaders,
  type HeaderRecord,
  mergeHeaders,
  resolveHeaders,
} from "../options/headers.js";
import { resolveRetry, type RetryPolicy } from "../options/retry.js";
import type { InferOptions } from "../options/types.js";
import { type CallEndEvent, type CallStartEvent, CHANNELS } from "./diagnostics.js";
import { checkSignal, onAbort } from "./signals.js";
import { startTimer } from "./timing.js";

/** What keeps track of calls in flight. */
export interface CallTracker {
  /** Throws if no more calls are taken. */
  add(call: Call): void;
  delete(call: Call): void;
}

/** The options that shape a call, as opposed to its request. */
export type CallSettings = Pick<
  InferOptions,
  "signal" | "timeoutMs" | "headers" | "retry" | "query" | "compression" | "responseCompression"
>;

const COMPRESSIBLE = new Set(["infer", "inferStream", "openStream"]);
let lastCallId = 0;

/** One call, over all of its attempts: its deadline, its signal, its headers and its span. */
export class Call {
  readonly id = ++lastCallId;
  readonly operation: string;
  readonly model: string;
  readonly cancellation = new Cancellation();
  readonly retry: RetryPolicy;
  /** On `clockMs()`. */
  readonly deadlineMs: number | undefined;
  /** False for a request on a shared stream, which has given its inputs back by the time that it fails. */
  mayResend = true;
  /** For messages and events: where the latest attempt went, how many there were, and how the one before failed. */
  address = "";
  attempts = 0;
  lastFailure: InferenceError | undefined;
  /** Called when the client starts to close. */
  onClosing: (() => void) | undefined;
  readonly #owner: CallTracker;
  readonly #clientHeaders: CheckedHeaders;
  readonly #ownHeaders: CheckedHeaders;
  readonly #query: CallContext["query"];
  readonly #compression: Compression | undefined;
  readonly #responseCompression: Compression | undefined;
  readonly #startMs: number | undefined;
  readonly #span: Span | undefined;
  readonly #propagates: boolean;
  #timer: NodeJS.Timeout | undefined;
  #stopListening: (() => void) | undefined;
  #finished = false;

  /** Checks the options and starts the clock. From here on, `finish` must be called. */
  constructor(owner: CallTracker, settings: ClientSettings, operation: string, model: string, options: CallSettings) {
    const timeoutMs = checkDuration(options.timeoutMs, "timeoutMs") ?? settings.timeoutMs ?? Infinity;
    const signal = checkSignal(options.signal);
    this.operation = operation;
    this.model = model;
    this.retry = resolveRetry(options.retry, settings.retry);
    this.#owner = owner;
    this.#clientHeaders = settings.headers;
    this.#ownHeaders = checkHeaders(options.headers);
    this.#query = options.query === undefined ? undefined : checkQuery(options.query);
    const compression = options.compression ?? settings.compression;
    if (compression && COMPRESSIBLE.has(operation)) this.#compression = checkCompression(compression, "compression");
    this.#responseCompression = checkCompression(options.responseCompression, "responseCompression");
    this.#span = settings.tracer?.startSpan(operation, model ? { model } : undefined, this.#header("traceparent"), {
      side: "client",
      protocol: settings.protocol,
      tracestate: this.#header("tracestate"),
    });
    this.#propagates = settings.tracer?.propagates !== false;
    owner.add(this);

    if (CHANNELS.callStart.hasSubscribers) CHANNELS.callStart.publish(this.describe());
    if (CHANNELS.callEnd.hasSubscribers) this.#startMs = clockMs();
    if (signal) this.#stopListening = onAbort(signal, (reason) => this.cancellation.cancel(reason));
    if (timeoutMs === Infinity) return;
    this.deadlineMs = clockMs() + timeoutMs;
    if (timeoutMs === 0) this.expire("did not finish", "timeoutMs", 0);
    else this.#timer = startTimer(() => this.expire("did not finish", "timeoutMs", timeoutMs), timeoutMs);
  }

  /** What goes with the next attempt. It is a promise only when headers come from a function. */
  context(): CallContext | Promise<CallContext> {
    const under = this.#clientHeaders;
    const over = this.#ownHeaders;
    if (typeof under !== "function" && typeof over !== "function") return this.#contextWith(mergeHeaders(under, over));
    const both = Promise.all([resolveHeaders(under), resolveHeaders(over)]);
    return this.cancellation.race(both).then((headers) => this.#contextWith(mergeHeaders(...headers)));
  }

  /** Cancels the call because the time limit in `option` has passed. */
  expire(what: string, option: string, limitMs: number): void {
    const subject = `${this.operation}${this.model && ` of ${quote(this.model)}`}${this.address && ` at ${this.address}`}`;
    const cause = this.lastFailure;
    const earlier = cause ? `; an earlier attempt failed with ${cause.message}` : "";
    const details = `${subject} ${what} within ${limitMs} ms (${option})${earlier}`;
    this.cancellation.cancel(new InferenceError("DEADLINE_EXCEEDED", details, { cause }));
  }

  describe(): CallStartEvent {
    return { callId: this.id, operation: this.operation, model: this.model };
  }

  /** Lets go of everything that the call holds. Only the first time counts. */
  finish(error?: InferenceError): void {
    if (this.#finished) return;
    this.#finished = true;
    if (this.#timer) clearTimeout(this.#timer);
    this.#stopListening?.();
    this.#owner.delete(this);
    const { address, attempts } = this;
    const code = error?.code ?? "OK";
    this.#span?.end({ address, attempts, code });
    if (this.#startMs === undefined) return;
    const durationMs = clockMs() - this.#startMs;
    CHANNELS.callEnd.publish({ ...this.describe(), address, attempts, code, durationMs } satisfies CallEndEvent);
  }

  #header(name: string): string | undefined {
    const from = (headers: CheckedHeaders): string | undefined =>
      typeof headers === "object" ? headers[name] : undefined;
    return from(this.#ownHeaders) ?? from(this.#clientHeaders);
  }

  #contextWith(headers: HeaderRecord | undefined): CallContext {
    const span = this.#span;
    return {
      cancellation: this.cancellation,
      deadlineMs: this.deadlineMs,
      headers: span && this.#propagates ? { ...headers, ...traceHeaders(span) } : headers,
      query: this.#query,
      compression: this.#compression,
      responseCompression: this.#responseCompression,
      span,
    };
  }
}

function traceHeaders({ traceparent, tracestate }: Span): HeaderRecord {
  return tracestate ? { traceparent, tracestate } : { traceparent };
}

function checkQuery(query: unknown): CallContext["query"] {
  if (!isKeyed(query)) throw wrongValue("query", "an object of names and values", query);
  const checked: Record<string, string | string[]> = {};
  for (const [name, value] of Object.entries(query)) {
    const toText = (item: unknown): string => {
      if (["string", "number", "boolean", "bigint"].includes(typeof item)) return String(item);
      throw wrongValue(`query parameter ${quote(name)}`, "a string, number or boolean, or a list of those", item);
    };
    if (value !== undefined) setOwn(checked, name, Array.isArray(value) ? value.map(toText) : toText(value));
  }
  return checked;
}
