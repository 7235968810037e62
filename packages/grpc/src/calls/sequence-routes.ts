import type { InferenceError, InferRequest } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import type { ManagedChannel } from "./managed-channel.js";

/** A sequence that nobody ends is forgotten after this long without a step, or when there are this many newer ones. */
const IDLE_MS = 30 * 60_000;
const MOST_SEQUENCES = 65_536;
const NOT_STARTED = "must specify the START flag on the first request of the sequence";

interface Route {
  /** Absent once the sequence has ended. */
  readonly channel: ManagedChannel | undefined;
  /** Whether a step has had to take another connection than the step before. */
  readonly hasMoved: boolean;
  readonly usedMs: number;
}

/** The connection of each open sequence. Behind a proxy that balances connections, another one leads to another server. */
export class SequenceRoutes {
  /** The least recently used first. */
  readonly #routes = new Map<string, Route>();

  /** The channel that a step has to take, if its sequence has one that is still connected. */
  channelOf(step: InferRequest): ManagedChannel | undefined {
    const channel = step.sequence?.start ? undefined : this.#routes.get(keyOf(step))?.channel;
    return channel?.isAlive ? channel : undefined;
  }

  /** Notes which channel a step takes. */
  record(step: InferRequest, channel: ManagedChannel): void {
    const { start, end } = step.sequence!;
    const key = keyOf(step);
    const before = this.#routes.get(key);
    const hasMoved = !start && before !== undefined && (before.hasMoved || (before.channel ?? channel) !== channel);
    const usedMs = clockMs();
    if (!end) channel.onSequenceStart();
    this.#forget(key);
    if (!end || hasMoved) this.#routes.set(key, { channel: end ? undefined : channel, hasMoved, usedMs });
    for (const [oldest, route] of this.#routes) {
      if (this.#routes.size <= MOST_SEQUENCES && usedMs - route.usedMs < IDLE_MS) break;
      this.#forget(oldest);
    }
  }

  /** A step's error, with the cause that the server cannot know if it has not heard of the sequence. */
  explain(request: InferRequest, error: InferenceError): InferenceError {
    const at = request.sequence ? error.details.indexOf(NOT_STARTED) : -1;
    if (at < 0 || !this.#routes.get(keyOf(request))?.hasMoved) return error;
    const cause =
      "The connection that carried its earlier steps was lost, so the server has restarted, or a proxy routed the new connection to another server. Start the sequence again";
    // What follows the phrase is the server's guess at the cause.
    return error.with({ details: `${error.details.slice(0, at)}${NOT_STARTED}. ${cause}` });
  }

  #forget(key: string): void {
    this.#routes.get(key)?.channel?.onSequenceEnd();
    this.#routes.delete(key);
  }
}

function keyOf({ model, sequence }: InferRequest): string {
  return `${typeof sequence?.id === "string"} ${model.length} ${model}${sequence?.id}`;
}
