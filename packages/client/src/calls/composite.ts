import { type Cancellation, InferenceError } from "@x/protocol";
import { toInferenceError } from "@x/protocol/internal";
import type { UnaryCalls } from "../interceptor.js";
import type { CallSettings } from "./call.js";
import type { Dispatcher } from "./dispatcher.js";

/** How a composite call makes its parts. They stop with it, and may still start while the client is closing. */
export interface NestedCall {
  readonly cancellation: Cancellation;
  /** Keeps a failure that was passed over, for the message of a later timeout. */
  noteFailure(error: InferenceError): void;
  unary<Name extends keyof UnaryCalls>(
    name: Name,
    request: UnaryCalls[Name]["request"],
  ): Promise<UnaryCalls[Name]["response"]>;
}

/** What a composite call is. */
export interface Composite {
  readonly operation: string;
  readonly model: string;
  /** For a call that only waits: closing the client cancels it at once. */
  readonly waits?: boolean;
}

/**
 * Runs work that takes several calls as one call: `signal` and `timeoutMs` cover all of it, and `close` waits for it.
 * The client's own `timeoutMs` bounds each part.
 */
export async function runComposite<Result>(
  dispatcher: Dispatcher,
  { operation, model, waits }: Composite,
  options: CallSettings,
  work: (nested: NestedCall) => Promise<Result>,
): Promise<Result> {
  const call = dispatcher.begin(operation, model, { ...options, timeoutMs: options.timeoutMs ?? Infinity });
  const { cancellation } = call;
  if (waits) call.onClosing = () => cancellation.cancel(new InferenceError("CANCELLED", "the client was closed"));
  const timeoutMs = options.timeoutMs === undefined ? undefined : Infinity;
  const partOptions = { ...options, timeoutMs, signal: cancellation.signal };
  try {
    const result = await work({
      cancellation,
      noteFailure: (error) => (call.lastFailure = error),
      unary: (name, request) => dispatcher.part(name, request, partOptions),
    });
    call.finish();
    return result;
  } catch (thrown) {
    const error = cancellation.reason ?? toInferenceError(thrown);
    call.finish(error);
    throw error;
  }
}
