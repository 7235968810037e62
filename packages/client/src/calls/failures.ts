import type { InferenceError, InferRequest } from "@x/protocol";
import { refusalIn } from "@x/protocol/internal";
import type { StreamCalls, UnaryCalls } from "../interceptor.js";
import { writesInPlace } from "../requests/placement.js";

/** The name of any call. */
export type CallName = keyof UnaryCalls | keyof StreamCalls;
/** The request of any call. */
export type AnyRequest = (UnaryCalls & StreamCalls)[CallName]["request"];

/**
 * What repeating a call could harm: nothing for a `read`, only time for a `stateless` one, and the server's state or the
 * caller's memory for a `stateful` one.
 */
export type Effect = "read" | "stateless" | "stateful";

/** What repeating a call could harm. */
export function effectOf(operation: CallName, request: AnyRequest): Effect {
  if (operation === "generate" || operation === "generateStream") return "stateless";
  if (operation === "infer" || operation === "inferStream") {
    const inference = request as InferRequest;
    return inference.sequence || writesInPlace(inference) ? "stateful" : "stateless";
  }
  const writes = "settings" in request ? Object.keys(request.settings).length > 0 : /load|register/i.test(operation);
  return writes ? "stateful" : "read";
}

/** Whether the server turned the call away because it is starting or stopping. */
export function isDraining(error: InferenceError): boolean {
  return error.code === "UNAVAILABLE" && refusalIn(error.details) === "stopping";
}

/** Whether the server turned the call away because it does not have `model` ready. A model may say so of another. */
export function isModelMissing({ code, details }: InferenceError, model?: string): boolean {
  if ((code !== "NOT_FOUND" && code !== "UNAVAILABLE") || refusalIn(details) !== "model-missing") return false;
  const named = /^[^']*'([^']*)'/.exec(details.slice(0, 2048))?.[1];
  return named === undefined || model === undefined || named.split("::").at(-1) === model.split("::").at(-1);
}

/** Whether the call is known not to have run, for a reason that may pass. */
export function wasRefused(error: InferenceError): boolean {
  if (error.code === "RESOURCE_EXHAUSTED") return error.delivery === "not-run" && refusalIn(error.details) === "busy";
  return error.code === "UNAVAILABLE" && (error.delivery === "not-run" || isDraining(error));
}

/** Whether the failure could be the replica's fault, which only a run of them shows. */
export function mayBlameReplica({ code }: InferenceError): boolean {
  return code === "UNAVAILABLE" || code === "DEADLINE_EXCEEDED" || code === "INTERNAL";
}

/** Whether the failure says that the replica is unwell, as opposed to the call being wrong or the model being busy. */
export function blamesReplica(error: InferenceError): boolean {
  if (error.code !== "UNAVAILABLE") return false;
  return error.delivery !== "answered" || isDraining(error) || error.httpStatus === 502 || error.httpStatus === 504;
}

/** Adds the usual cause to a refusal whose text hides it: Triton says only that a sequence's step lacks the start flag. */
export function explained(error: InferenceError): InferenceError {
  if (!error.details.endsWith("must specify the START flag on the first request of the sequence")) return error;
  const cause = "If it was started, it may have expired: see max_sequence_idle_microseconds in the model's config";
  return error.with({ details: `${error.details}. ${cause}` });
}
