import type { InferenceError } from "@x/protocol";
import { codeFromMessage, toInferenceError } from "@x/protocol/internal";

const SWITCHED_OFF = "start the server with --allow-client-shm=true, if it has the shared-memory extension";
const OUT_OF_SIGHT =
  "the server must run on this machine and see the same /dev/shm (in Docker, --ipc=host or --ipc=container:<name>), " +
  "and if it runs as another user the `mode` option must let it in";

/** A server's refusal to register a region, with what to do about it. */
export function explainRefusal(thrown: unknown, address: string): InferenceError {
  const error = toInferenceError(thrown);
  const lacksRoute = error.code === "UNIMPLEMENTED" || error.code === "NOT_FOUND";
  const fix = /Unable to open shared memory/i.test(error.details) ? OUT_OF_SIGHT : lacksRoute && SWITCHED_OFF;
  return fix ? error.with({ details: `${address} refused shared memory: ${error.details}. To fix it, ${fix}` }) : error;
}

/** Whether a failure says nothing about what the server can do: it was down, slow or busy, or the caller left. */
export function isPassing(thrown: unknown): boolean {
  const { code } = toInferenceError(thrown);
  return code === "UNAVAILABLE" || code === "DEADLINE_EXCEEDED" || code === "CANCELLED";
}

/** Whether, after this failure of a request, its server is known to be done with the request's memory. */
export function hasFinished(thrown: unknown): boolean {
  const { delivery, details } = toInferenceError(thrown);
  if (delivery !== "answered") return delivery === "not-run";
  // A proxy, or a server's network layer, may give up on a request while the model runs on.
  return !isPassing(thrown) || codeFromMessage(details, "UNKNOWN") === "UNAVAILABLE";
}
