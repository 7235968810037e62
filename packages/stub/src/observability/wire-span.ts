import type { Span, SpanFacts } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import type { RequestTrace, WireTimes } from "./request-trace.js";

/**
 * A front end's span, read for the `HTTP_` or `GRPC_` timestamps of Triton's trace. The core takes it off the call,
 * and goes on with `inner`.
 */
export class WireSpan implements Span {
  /** The span of the server's `tracer`, if it has one that samples this call. */
  readonly inner: Span | undefined;
  readonly #times: WireTimes;
  #trace: RequestTrace | undefined;

  constructor(transport: WireTimes["transport"], operation: string, inner: Span | undefined) {
    this.inner = inner;
    this.#times = { transport, operation, receiveStart: clockMs(), sendStart: 0 };
  }

  get traceparent(): string {
    return this.inner?.traceparent ?? "";
  }

  /** Keeps the request's trace open until the front end is done with it too. */
  surround(trace: RequestTrace): void {
    this.#trace = trace;
    trace.openWire(this.#times);
  }

  child(name: string, facts?: SpanFacts): Span {
    return new WireSpan(this.#times.transport, name, this.inner?.child(name, facts));
  }

  record(...step: Parameters<Span["record"]>): void {
    const [name, startMs] = step;
    if (name === "decode") this.#times.receiveStart = Math.min(this.#times.receiveStart, startMs);
    if (name === "encode") this.#times.sendStart = startMs;
    this.inner?.record(...step);
  }

  end(facts?: SpanFacts): void {
    this.#trace?.closeWire(clockMs());
    this.#trace = undefined;
    this.inner?.end(facts);
  }
}
