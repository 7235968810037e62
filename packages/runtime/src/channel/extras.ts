import type { RequestedOutput } from "@x/protocol";

/** The parts of a model's call that only the server offers. They travel as JSON, and most calls have none. */
export interface Extras {
  readonly headers?: Readonly<Record<string, string>> | undefined;
  /** Given when an output has an option: classification, or a place in shared memory. */
  readonly outputs?: Record<string, RequestedOutput> | undefined;
  /** The JSON body of an operation. */
  readonly body?: string | undefined;
}

const NONE: Extras = {};

export function writeExtras(extras: Extras): string {
  return extras.headers || extras.outputs || extras.body ? JSON.stringify(extras) : "";
}

export function readExtras(json: string): Extras {
  return json ? (JSON.parse(json) as Extras) : NONE;
}
