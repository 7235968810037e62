import { constants } from "node:buffer";
import { checkFlag, checkOptionNames, wrongValue } from "@x/client/internal";
import type { InferenceError, InferRequest } from "@x/protocol";
import { getOwn, LONGEST_TIMER_MS } from "@x/protocol/internal";
import { checkCount, checkMode } from "../memory/checks.js";

/** The most bytes that an output can take: for every output, by output name, or worked out from the request. */
export type OutputBounds =
  | number
  | Readonly<Record<string, number>>
  | ((output: string, request: InferRequest) => number | undefined);

/** What {@link sharedMemory} takes. */
export interface SharedMemoryOptions {
  /** The pool's maximum size. While it is full, calls go over the network. 256 MiB by default. */
  readonly maxPoolBytes?: number | undefined;
  /** Smaller tensors stay on the network, where they are cheaper. 64 KiB by default. */
  readonly minTensorBytes?: number | undefined;
  /** The maximum size of outputs whose shape is variable in the model's config. A larger output fails the call. */
  readonly maxOutputBytes?: OutputBounds | undefined;
  /** How long memory that no call is using is kept. A minute by default. */
  readonly idleTimeoutMs?: number | undefined;
  /** Permission bits. `0o600` by default; `0o660` or `0o666` lets in a server that runs as another user. */
  readonly mode?: number | undefined;
  /** Fail a call when shared memory is unavailable, instead of sending it over the network. */
  readonly strict?: boolean | undefined;
  /**
   * Called once for each server whose calls fall back to the network, with the reason. By default, a process warning.
   */
  readonly onFallback?: ((reason: InferenceError) => void) | undefined;
}

/** The options, checked and with defaults filled in. */
export interface AutomaticSettings {
  readonly maxPoolBytes: number;
  /** The most that one call can have. */
  readonly maxSlotBytes: number;
  readonly minTensorBytes: number;
  readonly outputBound: (output: string, request: InferRequest) => number | undefined;
  readonly idleTimeoutMs: number;
  readonly mode: number;
  readonly strict: boolean;
  readonly onFallback: (reason: InferenceError) => void;
}

const OPTION_NAMES = new Set<keyof SharedMemoryOptions>([
  "maxPoolBytes",
  "minTensorBytes",
  "maxOutputBytes",
  "idleTimeoutMs",
  "mode",
  "strict",
  "onFallback",
]);

function warn(reason: InferenceError): void {
  process.emitWarning(`falling back to the network: ${reason.details}`, "SharedMemoryWarning");
}

function toOutputBound(bounds: OutputBounds | undefined): AutomaticSettings["outputBound"] {
  const checked = (bound: number | undefined): number | undefined => {
    if (bound !== undefined) checkCount("maxOutputBytes", bound);
    return bound;
  };
  if (typeof bounds === "function") return (output, request) => checked(bounds(output, request));
  if (typeof bounds === "object" && bounds !== null) {
    Object.values(bounds).forEach(checked);
    return (output) => getOwn(bounds, output);
  }
  checked(bounds);
  return () => bounds;
}

/** Refuses a name or a value that cannot be meant. */
export function resolveSettings(options: SharedMemoryOptions): AutomaticSettings {
  checkOptionNames(options, OPTION_NAMES, "sharedMemory");
  const { maxPoolBytes = 256 * 1024 * 1024, minTensorBytes = 64 * 1024, idleTimeoutMs = 60_000 } = options;
  const { mode = 0o600, strict = false, onFallback = warn } = options;
  checkCount("maxPoolBytes", maxPoolBytes, 1);
  checkCount("minTensorBytes", minTensorBytes);
  checkCount("idleTimeoutMs", idleTimeoutMs, 1);
  checkMode(mode);
  checkFlag(strict, "strict");
  if (typeof onFallback !== "function") throw wrongValue("onFallback", "a function", onFallback);
  return {
    maxPoolBytes,
    maxSlotBytes: Math.min(maxPoolBytes, constants.MAX_LENGTH),
    // Triton refuses an empty range at a region's end, and an empty tensor gains nothing.
    minTensorBytes: Math.max(minTensorBytes, 1),
    outputBound: toOutputBound(options.maxOutputBytes),
    idleTimeoutMs: Math.min(idleTimeoutMs, LONGEST_TIMER_MS),
    mode,
    strict,
    onFallback,
  };
}
