import type { Delivery, ErrorCode, InferenceError } from "./errors.js";
import { quote } from "./text.js";

/** Why a server turned a request away before any model saw it. */
export type Refusal = "stopping" | "busy" | "model-missing" | "region-missing" | "transport";

const REQUEST_LABEL = /^(\[request id: [^\]]*\] )+/;
const PROCESS_DIED = /Stub process .* is not healthy/;

/**
 * Every opening that means "this request did not run". Clients send a request again on these, and a server keeps its
 * models' errors from starting with one.
 */
const REFUSALS: readonly { readonly kind: Refusal; readonly phrase: RegExp }[] = [
  { kind: "stopping", phrase: /^(Server (not ready|exiting)$|Server is stopping|GRPC server is shutting down)/ },
  // The only refusal that Triton labels. Any other text behind a label was passed on by a model.
  { kind: "stopping", phrase: /^\[request id: .*\] Server is stopping, scheduler for model has stopped accepting/ },
  { kind: "busy", phrase: /^(Server is busy|the number of open streams)/ },
  { kind: "model-missing", phrase: /^Request for unknown model/ },
  { kind: "region-missing", phrase: /^Unable to find (system |cuda )?shared memory region/i },
  // grpc-js reports its own failures in the same form as the server's.
  {
    kind: "transport",
    phrase:
      /^(Stream refused by server|Connection dropped|Write error: |(read|write) E[A-Z]+$|Received RST_STREAM|Method not found|The server does not implement the method|unknown (method|service))/,
  },
];

// The first match wins, so the narrower phrases come first.
const PHRASES: readonly (readonly [RegExp, ErrorCode])[] = [
  [/Failed to process the request\(s\)|Stub process .* is not healthy/, "INTERNAL"],
  [/is not at ready state|Server (not ready|exiting|is stopping)|Exceeds maximum queue size/, "UNAVAILABLE"],
  [/GRPC server is shutting down|This protocol is restricted|the server does not support /, "UNAVAILABLE"],
  [/raise limits\.max(InFlightBytes|Connections)/, "RESOURCE_EXHAUSTED"],
  [/Request timeout expired|timeout of the corresponding sequence|not allowed if polling is enabled/, "UNAVAILABLE"],
  [/Request for unknown model|Unable to find (system |cuda )?shared memory region/i, "NOT_FOUND"],
  [/would deadlock in the cycle|lost the state of sequence/, "FAILED_PRECONDITION"],
  [/already in manager/, "ALREADY_EXISTS"],
  [/decoupled transaction policy|Client shared memory is disabled/, "UNIMPLEMENTED"],
  [/^(\[request id: [^\]]*\] )?(the )?(request (was |has been )?)?cancel+ed\b/i, "CANCELLED"],
  [
    /unexpected (inference (input|output)|shape for input|deadlock)|inputs but got|expected number of inputs/,
    "INVALID_ARGUMENT",
  ],
  [/data-type is|batch-size|batch size does not match|requires batch dimension|byte size mismatch/, "INVALID_ARGUMENT"],
  [/string elements for|incomplete string|input dimensions should be specified|must specify /, "INVALID_ARGUMENT"],
  [
    /failed to get model version from|must not be specified when using|invalid value type|reserved for/,
    "INVALID_ARGUMENT",
  ],
];

/** The code behind one of Triton's messages, for the places where the wire carries none: HTTP 400 and stream errors. */
export function codeFromMessage(message: string, fallback: ErrorCode): ErrorCode {
  // The phrases come early, and a bound keeps a huge reply from costing anything here.
  const start = message.slice(0, 2048);
  return PHRASES.find(([phrase]) => phrase.test(start))?.[1] ?? fallback;
}

/** The refusal that a message opens with, if it does. A message that only quotes one further on is none. */
export function refusalIn(message: string): Refusal | undefined {
  const opening = message.slice(0, 2048);
  return REFUSALS.find(({ phrase }) => phrase.test(opening))?.kind;
}

/** Whether a model ran a request and failed it, and lived: so a sequence's state is as the model left it. */
export function isModelFailure({ code, delivery, details }: InferenceError): boolean {
  if (delivery !== "answered" || (code !== "INTERNAL" && code !== "UNKNOWN")) return false;
  return !PROCESS_DIED.test(details.slice(0, 2048));
}

/** How far a call got whose failure the server itself reported. */
export function deliveryOfAnswer(code: ErrorCode, message: string): Delivery {
  if (code !== "UNAVAILABLE" && code !== "RESOURCE_EXHAUSTED") return "answered";
  return refusalIn(message) === (code === "UNAVAILABLE" ? "stopping" : "busy") ? "not-run" : "answered";
}

/**
 * The error of a request that reached its model, worded so that no client takes it for a refusal and runs the request
 * again. A model may throw any text, or pass on the refusal of a call that it made.
 */
export function asHavingRun(error: InferenceError, model: string): InferenceError {
  // Other clients, and earlier versions of ours, read a refusal more loosely.
  const opening = error.details.slice(0, 2048).replace(REQUEST_LABEL, "");
  const isLikeRefusal = refusalIn(error.details) ?? refusalIn(opening) ?? /^Server (not ready|exiting)/.test(opening);
  if (!isLikeRefusal) return error.delivery === "not-run" ? error.with({ delivery: "answered" }) : error;
  return error.with({ details: `in model ${quote(model)}, ${error.details}`, delivery: "answered" });
}
