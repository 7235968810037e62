import { InferenceError } from "@x/protocol";
import { wrongValue } from "../options/check.js";

type Listener = (reason: InferenceError) => void;

/** Calls that share a signal share one listener: Node warns about a leak from the eleventh. */
const watchers = new WeakMap<AbortSignal, { readonly listeners: Set<Listener>; readonly fire: () => void }>();

/** Refuses anything but a signal or nothing. */
export function checkSignal(signal: AbortSignal | undefined): AbortSignal | undefined {
  if (signal === undefined || typeof signal?.addEventListener === "function") return signal;
  throw wrongValue("signal", "an AbortSignal, such as controller.signal", signal);
}

/** The error of a call whose signal has fired. */
export function abortError(signal: AbortSignal): InferenceError {
  const cause = signal.reason as { name?: unknown; code?: unknown } | null | undefined;
  return cause?.name === "TimeoutError" || cause?.code === "DEADLINE_EXCEEDED"
    ? new InferenceError("DEADLINE_EXCEEDED", "the call's signal timed out", { cause })
    : new InferenceError("CANCELLED", "the call was aborted by its signal", { cause });
}

/** Calls `listener` when `signal` fires, or at once if it has. Returns a function that removes the listener. */
export function onAbort(signal: AbortSignal, listener: Listener): (() => void) | undefined {
  if (signal.aborted) {
    listener(abortError(signal));
    return undefined;
  }
  let watcher = watchers.get(signal);
  if (!watcher) {
    const listeners = new Set<Listener>();
    const fire = (): void => {
      const error = abortError(signal);
      for (const each of listeners) each(error);
    };
    watchers.set(signal, (watcher = { listeners, fire }));
    signal.addEventListener("abort", fire);
  }
  const { listeners, fire } = watcher;
  listeners.add(listener);
  return () => {
    if (!listeners.delete(listener) || listeners.size > 0) return;
    watchers.delete(signal);
    signal.removeEventListener("abort", fire);
  };
}
