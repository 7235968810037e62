import type { StreamAttempt, StreamResult, UnaryAttempt } from "@x/client";
import { type CallContext, InferenceError, type InferResponse } from "@x/protocol";
import { clockMs, refusalIn, toInferenceError } from "@x/protocol/internal";
import { explainRefusal, hasFinished, isPassing } from "../refusals.js";
import { ConfigCache } from "./config-cache.js";
import { unregisterLeftovers } from "./leftovers.js";
import type { AutomaticSettings } from "./options.js";
import { needsConfig, planTransfer, requestedOutputs } from "./plan.js";
import type { Pool } from "./pool.js";
import type { Next, ServerLink } from "./server-link.js";
import type { Slot } from "./slot.js";
import { loadSlot, unloadSlot } from "./transfer.js";

type InferAttempt = Extract<UnaryAttempt, { operation: "infer" }>;
type InferStreamAttempt = Extract<StreamAttempt, { operation: "inferStream" }>;
type NextStream = (attempt: StreamAttempt) => AsyncIterable<StreamResult>;

/** How long calls stay on the network after a refusal, before the server is asked again. */
const REFUSAL_PAUSE_MS = 30_000;

/** Automatic mode's dealings with one server. */
export class ServerSession {
  readonly link: ServerLink;
  readonly configs: ConfigCache;
  readonly #pool: Pool;
  readonly #settings: AutomaticSettings;
  /** Goes up when the server turns out to have lost its regions, as it does in a restart. */
  #generation = 0;
  #pausedUntilMs = 0;
  #hasExplained = false;
  #tidying: Promise<void> | undefined;

  constructor(link: ServerLink, pool: Pool, settings: AutomaticSettings) {
    this.link = link;
    this.configs = new ConfigCache(link);
    this.#pool = pool;
    this.#settings = settings;
  }

  /** Runs one attempt, through shared memory as far as that is possible and worth it. The model runs at most once. */
  async infer(attempt: InferAttempt, next: Next): Promise<InferResponse> {
    const { request, call } = attempt;
    for (let losses = 0; this.#mayShare(losses); losses++) {
      let config = needsConfig(request) ? this.configs.get(request) : undefined;
      if (config instanceof Promise) config = await call.cancellation.race(config);
      const plan = planTransfer(request, requestedOutputs(request, config), config, this.#settings);
      const slot = plan && (await this.#takeSlot(plan.byteSize, call));
      if (!plan || !slot) break;
      let isInFlight = false;
      try {
        const shared = loadSlot(request, plan, slot, call);
        isInFlight = true;
        const response = (await next({ ...attempt, request: shared })) as InferResponse;
        isInFlight = false;
        return unloadSlot(response, plan, slot, call);
      } catch (error) {
        isInFlight &&= !hasFinished(error);
        if (this.#wasLost(slot, error)) continue;
        // The model may have been reloaded with other outputs.
        if (!isPassing(error)) this.configs.forget(request);
        throw error;
      } finally {
        this.#pool.give(slot, !isInFlight);
      }
    }
    return (await next(attempt)) as InferResponse;
  }

  /** The same for a stream, whose outputs stay on the network: each response would overwrite the one before. */
  async *inferStream(attempt: InferStreamAttempt, next: NextStream): AsyncIterable<StreamResult> {
    const { request, call } = attempt;
    for (let losses = 0; this.#mayShare(losses); losses++) {
      const plan = planTransfer(request, {}, undefined, this.#settings);
      const slot = plan && (await this.#takeSlot(plan.byteSize, call));
      if (!plan || !slot) break;
      let isInFlight = false;
      try {
        const shared = loadSlot(request, plan, slot, call);
        isInFlight = true;
        yield* next({ ...attempt, request: shared });
        isInFlight = false;
        return;
      } catch (error) {
        isInFlight &&= !hasFinished(error);
        if (!this.#wasLost(slot, error)) throw error;
      } finally {
        this.#pool.give(slot, !isInFlight);
      }
    }
    yield* next(attempt);
  }

  /** `losses` is how often the server has not known the slot of this attempt. */
  #mayShare(losses: number): boolean {
    if (losses < 2) return clockMs() >= this.#pausedUntilMs;
    const cause =
      "it keeps losing the regions that it has registered; is its address a load balancer for several servers?";
    this.#pause(new InferenceError("FAILED_PRECONDITION", `${this.link.address} refused shared memory: ${cause}`));
    return false;
  }

  /** A server looks up a request's regions before it queues the request, so after this failure nothing has run. */
  #wasLost(slot: Slot, thrown: unknown): boolean {
    const { details } = toInferenceError(thrown);
    if (refusalIn(details) !== "region-missing" || !details.includes(slot.name)) return false;
    if (slot.generation === this.#generation) this.#generation++;
    this.configs.clear();
    return true;
  }

  /** A registered slot, or nothing if this call is to go over the network. */
  async #takeSlot(byteSize: number, call: CallContext): Promise<Slot | undefined> {
    let slot: Slot | undefined;
    try {
      slot = await this.#pool.take(this.link, byteSize, call.cancellation);
    } catch (error) {
      call.cancellation.throwIfCancelled();
      this.#fallBack(toInferenceError(error));
    }
    if (slot === undefined || slot.generation === this.#generation) return slot;
    try {
      await this.#register(slot, call);
      return slot;
    } catch (error) {
      this.#pool.remove(slot);
      call.cancellation.throwIfCancelled();
      if (!isPassing(error)) this.#pause(explainRefusal(error, this.link.address));
      else if (this.#settings.strict) throw toInferenceError(error).with({ delivery: "not-run" });
      return undefined;
    }
  }

  async #register(slot: Slot, call: CallContext): Promise<void> {
    const { name, key, byteSize } = slot;
    slot.generation = this.#generation;
    try {
      await this.link.callFor(call, "systemSharedMemoryRegister", { name, key, offset: 0, byteSize });
    } catch (error) {
      // The name is ours alone, so the server still had this very slot.
      if (toInferenceError(error).code === "ALREADY_EXISTS") return;
      if (hasFinished(error)) slot.generation = undefined;
      throw error;
    }
    if (!this.#tidying) await call.cancellation.race((this.#tidying = unregisterLeftovers(this.link)));
  }

  #pause(reason: InferenceError): void {
    this.#fallBack(reason);
    this.#pausedUntilMs = clockMs() + REFUSAL_PAUSE_MS;
  }

  #fallBack(reason: InferenceError): void {
    if (this.#settings.strict) throw reason;
    if (this.#hasExplained) return;
    this.#hasExplained = true;
    this.#settings.onFallback(reason);
  }
}
