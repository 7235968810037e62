import { setTimeout as sleep } from "node:timers/promises";
import { checkCount, checkOptionNames, wrongValue } from "@x/client/internal";
import { type ErrorCode, InferenceError } from "@x/protocol";
import { describeValue, didYouMean, invalidArgument, isErrorCode, isRecord, quote } from "@x/protocol/internal";
import type { ServerCall } from "@x/runtime/internal";
import type { RequestFault } from "../contracts/request-hook.js";

/** What every fault takes. */
export interface FaultOptions {
  /** How many requests it hits. All of them by default, until it is removed. */
  readonly times?: number | undefined;
}

/** A fault that ends a request. */
export interface FailureOptions extends FaultOptions {
  /**
   * Lets the model run, and delivers this many responses before the failure. By default the request ends before the
   * model runs.
   */
  readonly afterResponses?: number | undefined;
}

/** Injects faults into a model's inference requests. Each method returns a function that removes its fault. */
export interface Faults {
  /** Holds requests before they are queued. */
  delay(model: string, options: FaultOptions & { readonly delayMs: number }): () => void;
  /** Fails requests, as UNAVAILABLE by default. */
  fail(model: string, options?: FailureOptions & { readonly code?: ErrorCode; readonly message?: string }): () => void;
  /** Cuts the caller's connection without an answer. */
  dropConnection(model: string, options?: FailureOptions): () => void;
  /** Removes one model's faults, or all. */
  clear(model?: string): void;
}

interface Failure {
  readonly error: InferenceError;
  readonly drops: boolean;
  readonly afterResponses: number | undefined;
}

interface Fault {
  readonly model: string;
  remaining: number;
  readonly delayMs: number;
  readonly failure: Failure | undefined;
}

// Long enough for the responses before a cut to leave the socket.
const FLUSH_MS = 25;

/** The faults of one server. */
export class FaultInjector implements Faults {
  readonly #faults = new Set<Fault>();
  readonly #modelNames: () => readonly string[] | undefined;

  /** `modelNames` gives every model that the server can ever have, or nothing if more may come. */
  constructor(modelNames: () => readonly string[] | undefined) {
    this.#modelNames = modelNames;
  }

  delay(model: string, options: FaultOptions & { readonly delayMs: number }): () => void {
    if (!isRecord(options as unknown) || !isDelay(options.delayMs)) {
      throw invalidArgument("faults.delay takes a model and { delayMs }, a time from 0 up");
    }
    checkOptionNames(options, new Set(["delayMs", "times"]), "faults.delay");
    return this.#add(model, options, options.delayMs, undefined);
  }

  fail(model: string, options: Parameters<Faults["fail"]>[1] = {}): () => void {
    checkOptionNames(options, new Set(["code", "message", "times", "afterResponses"]), "faults.fail");
    const { code = "UNAVAILABLE", message = "injected fault", afterResponses } = options;
    if (!isErrorCode(code))
      throw invalidArgument(`a fault's code is a gRPC status name, but got ${describeValue(code)}`);
    return this.#add(model, options, 0, { error: new InferenceError(code, message), drops: false, afterResponses });
  }

  dropConnection(model: string, options: FailureOptions = {}): () => void {
    checkOptionNames(options, new Set(["times", "afterResponses"]), "faults.dropConnection");
    const error = new InferenceError("UNAVAILABLE", "the connection was dropped by an injected fault");
    return this.#add(model, options, 0, { error, drops: true, afterResponses: options.afterResponses });
  }

  clear(model?: string): void {
    for (const fault of this.#faults) if (model === undefined || fault.model === model) this.#faults.delete(fault);
  }

  /** What is to go wrong for a request: every delay, and then the oldest failure. */
  take(model: string, call: ServerCall): RequestFault | undefined {
    if (this.#faults.size === 0) return undefined;
    let delayMs = 0;
    let failure: Failure | undefined;
    for (const fault of this.#faults) {
      if (fault.model !== model || (failure && fault.failure)) continue;
      delayMs += fault.delayMs;
      failure ??= fault.failure;
      if (--fault.remaining === 0) this.#faults.delete(fault);
    }
    return delayMs > 0 || failure ? new Injection(call, delayMs, failure) : undefined;
  }

  #add(
    model: string,
    { times = Infinity, afterResponses = 0 }: FailureOptions,
    delayMs: number,
    failure: Failure | undefined,
  ): () => void {
    if (typeof model !== "string") throw wrongValue("a fault's first argument", "a model's name", model);
    // A fault that can never strike would let a test pass without testing anything.
    const names = this.#modelNames();
    if (names && !names.includes(model)) {
      const hint = didYouMean(model, names);
      throw new InferenceError("NOT_FOUND", `there is no model ${quote(model)} to inject a fault into${hint}`);
    }
    if (times !== Infinity) checkCount(times, "times", 0);
    checkCount(afterResponses, "afterResponses", 0);
    const fault = { model, remaining: times, delayMs, failure };
    if (times > 0) this.#faults.add(fault);
    return () => void this.#faults.delete(fault);
  }
}

function isDelay(value: unknown): boolean {
  return typeof value === "number" && value >= 0 && value < 2 ** 31;
}

class Injection implements RequestFault {
  readonly #call: ServerCall;
  readonly #delayMs: number;
  readonly #failure: Failure | undefined;

  constructor(call: ServerCall, delayMs: number, failure: Failure | undefined) {
    this.#call = call;
    this.#delayMs = delayMs;
    this.#failure = failure;
  }

  beforeRun(): Promise<void> | undefined {
    const strike = (): undefined => {
      if (this.#failure && this.#failure.afterResponses === undefined) this.#strike(this.#failure);
    };
    if (this.#delayMs === 0) return strike();
    // A cancelled request stops waiting, and fails with its own reason when it is queued.
    const waiting = sleep(this.#delayMs, undefined, { signal: this.#call.cancellation.signal }).then(
      strike,
      () => undefined,
    );
    waiting.catch(() => undefined);
    return waiting;
  }

  afterResponse<T>(response: Promise<T>): Promise<T> {
    const failure = this.#failure;
    return failure?.afterResponses === 0 ? response.then(() => this.#strike(failure)) : response;
  }

  afterResponses<T>(responses: AsyncIterable<T>): AsyncIterable<T> {
    const failure = this.#failure;
    return failure?.afterResponses === undefined ? responses : this.#cut(responses, failure, failure.afterResponses);
  }

  async *#cut<T>(responses: AsyncIterable<T>, failure: Failure, count: number): AsyncIterable<T> {
    let passed = 0;
    for await (const response of responses) {
      if (count > 0) yield response;
      if (++passed < count) continue;
      if (failure.drops) await sleep(FLUSH_MS);
      this.#strike(failure);
    }
  }

  #strike({ error, drops }: Failure): never {
    if (drops) this.#call.dropConnection?.();
    throw error;
  }
}
