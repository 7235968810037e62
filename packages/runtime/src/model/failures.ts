import { type ErrorCode, InferenceError } from "@x/protocol";
import { asHavingRun, isErrorCode, isRecord, messageOf, quote } from "@x/protocol/internal";
import type { ModelContext } from "./context.js";

// Anything can be thrown, such as a revoked Proxy or an object whose getters throw, so every look at it is guarded.

/** What was thrown as one line, with its class when that says something. */
export function describeThrown(thrown: unknown): string {
  const text = messageOf(thrown);
  const isNamed = () => thrown instanceof Error && !(thrown instanceof InferenceError) && thrown.name !== "Error";
  return guarded(() => (isNamed() ? `${(thrown as Error).name}: ${text}` : text)) ?? text;
}

/** The status name that a thrown value has as its `code`, if it does. */
export function codeOf(thrown: unknown): ErrorCode | undefined {
  const code = guarded(() => (isRecord(thrown) ? thrown["code"] : undefined));
  return isErrorCode(code) ? code : undefined;
}

function guarded<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch {
    return undefined;
  }
}

/** The caller's error for what a model threw. One with a status name as its `code` keeps it; any other is logged. */
export function modelFailure(thrown: unknown, { name, log }: Pick<ModelContext, "name" | "log">): InferenceError {
  // A new error, because how far one of the model's own calls got says nothing about this request.
  const options = { cause: thrown, delivery: "answered" } as const;
  const code = codeOf(thrown);
  if (code) {
    const text = messageOf(thrown);
    const isPassedOn = guarded(() => thrown instanceof InferenceError && thrown.delivery !== "unknown");
    return asHavingRun(new InferenceError(code, isPassedOn ? `in model ${quote(name)}, ${text}` : text, options), name);
  }
  log.error("execute threw:", thrown);
  const details = `Failed to process the request(s) for model ${quote(name)}, message: ${describeThrown(thrown)}`;
  return new InferenceError("INTERNAL", details, options);
}

/** The error for a model that breaks a rule of the model API. The message is the model's name, then `problem`. */
export function misuse(model: string, problem: string): InferenceError {
  return new InferenceError("INTERNAL", `model ${quote(model)} ${problem}`);
}

/** Does nothing, for a rejection that needs no handling. */
export function ignore(): void {}

/** Returns `promise`, whose rejection no longer counts as unhandled if the model does not wait for it. */
export function handled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore);
  return promise;
}

/** A promise that is {@link handled}, as is every promise that is chained to it. */
export class HandledPromise<T> extends Promise<T> {
  static of<T>(promise: Promise<T>): Promise<T> {
    return new HandledPromise<T>((resolve) => resolve(promise)).then();
  }

  // oxlint-disable-next-line unicorn/no-thenable -- it is a promise
  override then<Value = T, Recovered = never>(
    onValue?: ((value: T) => Value | PromiseLike<Value>) | null,
    onError?: ((reason: unknown) => Recovered | PromiseLike<Recovered>) | null,
  ): Promise<Value | Recovered> {
    const chained = super.then(onValue, onError);
    void Promise.prototype.then.call(chained, undefined, ignore);
    return chained;
  }
}
