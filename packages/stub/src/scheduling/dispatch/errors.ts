import { InferenceError } from "@x/protocol";
import { quote } from "@x/protocol/internal";

/** For work that meets a closed scheduler. */
export function closedError(model: string): InferenceError {
  return new InferenceError(
    "UNAVAILABLE",
    `Server is stopping or model ${quote(model)} was unloaded: the request did not run`,
  );
}

/** For a sequence that its scheduler's closing ends. Clients repeat a call whose error starts like `closedError`'s. */
export function cutShortError(model: string): InferenceError {
  const details = `the sequence was cut short: Server is stopping or model ${quote(model)} was unloaded`;
  return new InferenceError("UNAVAILABLE", details);
}

/** For work that finds no instance alive. */
export function outageError(model: string, waitedMs: number): InferenceError {
  return new InferenceError(
    "UNAVAILABLE",
    `model ${quote(model)} has had no running instance for ${waitedMs} ms; the server's log says why it does not restart`,
  );
}

/** For work that finds a queue full. `limit` says what is waiting, and which setting allows more. */
export function queueFullError(model: string, limit: string): InferenceError {
  return new InferenceError("UNAVAILABLE", `Exceeds maximum queue size of model ${quote(model)}: ${limit}`);
}
