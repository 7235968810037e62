import type {
  CallContext,
  InferenceError,
  InferRequest,
  InferResponse,
  SequenceStep,
  SharedMemoryRange,
} from "@x/protocol";
import { clockMs, toInferenceError } from "@x/protocol/internal";
import type { RetryBudget } from "../options/retry.js";
import type { Affinity, Balancer } from "../replicas/balancer.js";
import type { Member, Probe } from "../replicas/member.js";
import type { ReplicaSet } from "../replicas/replica-set.js";
import { checkInputsApart, checkOutputsApart, writesInPlace } from "../requests/placement.js";
import type { Call } from "./call.js";
import { type CallRetryEvent, CHANNELS } from "./diagnostics.js";
import {
  type AnyRequest,
  blamesReplica,
  type CallName,
  effectOf,
  isModelMissing,
  mayBlameReplica,
  wasRefused,
  explained,
} from "./failures.js";
import { borrowRanges, rangesOf, withRegionTensors } from "./shared-memory.js";
import { backoffMs, sleep } from "./timing.js";

/** What the calls of one client choose their replicas from. */
export interface Routing {
  readonly replicas: ReplicaSet;
  /** Absent when there is only ever one replica. */
  readonly balancer: Balancer | undefined;
  readonly budget: RetryBudget;
  readonly probe: Probe;
}

/** An attempt as interceptors see it, before its operation is narrowed. */
export interface Attempt {
  readonly operation: CallName;
  readonly request: AnyRequest;
  readonly call: CallContext;
  readonly replica: Member;
  readonly number: number;
}

const DEFAULT_MAX_ATTEMPTS = 3;
const MOST_STRIKES = 3;
/** How often in a row a replica may leave a call untaken while it finishes no other. After that it is not healthy. */
const MOST_IDLE_RESENDS = 16;
/** A call with no deadline fails at once when the server asks for a longer wait than this. */
const LONGEST_RETRY_AFTER_MS = 60_000;
const SHOWS_MODEL_WORKS = new Set([
  "infer",
  "inferStream",
  "generate",
  "generateStream",
  "modelMetadata",
  "modelConfig",
]);

/** The attempts of one call, unary or streaming: where each goes, what it holds, and whether another may follow. */
export class Attempts implements Affinity {
  readonly model: string;
  readonly sequence: SequenceStep | undefined;
  readonly ranges: readonly SharedMemoryRange[] | undefined;
  /** Whether any output goes to memory that the caller chose. */
  readonly writesInPlace: boolean;
  readonly #routing: Routing;
  readonly #call: Call;
  readonly #operation: CallName;
  readonly #request: AnyRequest;
  readonly #pinned: Member | undefined;
  #candidates: readonly Member[] = [];
  #current: Member | undefined;
  #release: ((finished: boolean) => void) | undefined;
  #sent = false;
  #tried: Member[] | undefined;
  /** Replicas that called a working model unknown. They are at fault only if another one serves it. */
  #suspects: Member[] | undefined;
  #waits = 0;
  /** The latest time that a `Retry-After` has named. It still holds after an attempt on another replica. */
  #notBeforeMs = 0;
  #idleResends = 0;
  #endedAtLastResend = -1;

  constructor(routing: Routing, call: Call, operation: CallName, request: AnyRequest, pinned: Member | undefined) {
    this.#routing = routing;
    this.#call = call;
    this.#operation = operation;
    this.#request = request;
    this.#pinned = pinned;
    this.model = call.model;
    const isInference = operation === "infer" || operation === "inferStream";
    this.sequence = isInference ? (request as InferRequest).sequence : undefined;
    this.ranges = isInference ? rangesOf(request as InferRequest) : undefined;
    this.writesInPlace = isInference && writesInPlace(request as InferRequest);
    routing.budget.earn();
  }

  /** Starts the next attempt. It is a promise only when a name or a header function has to be waited for. */
  start(): Attempt | Promise<Attempt> {
    const call = this.#call;
    const { replicas, balancer } = this.#routing;
    call.attempts++;
    this.#sent = false;
    call.cancellation.throwIfCancelled();
    if (replicas.members.length === 0) return this.#startOnceResolved();
    if (this.ranges) checkInputsApart(this.#request as InferRequest);
    let replica = replicas.members[0]!;
    if (balancer) {
      this.#candidates = balancer.candidates(this, this.#pinned);
      replica = balancer.choose(this.#candidates, this, this.#tried);
    }
    if (this.ranges) this.#release = borrowRanges(this.ranges);
    this.#current = replica;
    replica.busy++;
    call.address = replica.address;
    const context = call.context();
    return context instanceof Promise
      ? context.then((ready) => this.#attempt(replica, ready))
      : this.#attempt(replica, context);
  }

  /** A result of the current attempt, as the caller is to get it. */
  deliver<Result>(result: Result): Result {
    if (!this.writesInPlace) return result;
    const request = this.#request as InferRequest;
    const response = this.ranges ? withRegionTensors(request, result as InferResponse) : (result as InferResponse);
    checkOutputsApart(request, response);
    return response as Result;
  }

  /** Ends the current attempt, which has worked. */
  succeeded(): void {
    const replica = this.#end(true);
    if (replica) replica.ended++;
    const { balancer } = this.#routing;
    if (!balancer || !SHOWS_MODEL_WORKS.has(this.#operation)) return;
    balancer.served(this.#request as InferRequest);
    if (replica) replica.strikes = 0;
    // A replica that is draining still finishes what it has, which says nothing of new calls.
    if (this.#candidates.every((member) => !member.healthy)) replica?.restore();
    for (const suspect of this.#suspects ?? []) if (suspect !== replica) this.#setAside(suspect);
  }

  /** Ends the current attempt, and then either waits until it is time for the next or throws the call's error. */
  async failed(thrown: unknown, hasBegun = false): Promise<void> {
    const call = this.#call;
    const error = toInferenceError(thrown);
    const replica = this.#end(!this.#sent || error.delivery === "answered" || error.delivery === "not-run");
    if (replica && error.untaken && !hasBegun && this.#mayResend(replica)) {
      call.attempts--;
      if (this.#idleResends > 1) await sleep(backoffMs(this.#idleResends, 1, 200), call.cancellation);
      return;
    }
    if (replica && error.delivery === "answered") replica.ended++;
    if (replica) (this.#tried ??= []).push(replica);
    if (replica && this.#sent && this.#routing.balancer) this.#judge(replica, call.cancellation.reason ?? error);
    call.cancellation.throwIfCancelled();
    const delayMs = hasBegun ? undefined : this.#retryDelayMs(error, replica);
    if (delayMs === undefined) throw explained(error);
    call.lastFailure = error;
    const { address, attempts: attempt } = call;
    const event: CallRetryEvent = { ...call.describe(), address, attempt, code: error.code, delayMs };
    CHANNELS.callRetry.publish(event);
    if (delayMs > 0) await sleep(delayMs, call.cancellation);
  }

  async #startOnceResolved(): Promise<Attempt> {
    await this.#call.cancellation.race(this.#routing.replicas.refresh());
    this.#call.attempts--;
    return this.start();
  }

  #attempt(replica: Member, call: CallContext): Attempt {
    this.#sent = true;
    return { operation: this.#operation, request: this.#request, call, replica, number: this.#call.attempts };
  }

  #end(finished: boolean): Member | undefined {
    const replica = this.#current;
    if (replica) replica.busy--;
    this.#release?.(finished);
    this.#current = this.#release = undefined;
    return replica;
  }

  /** Whether a call that `replica` did not take goes out again as the same attempt, whatever the retry options. */
  #mayResend({ ended }: Member): boolean {
    this.#idleResends = ended === this.#endedAtLastResend ? this.#idleResends + 1 : 0;
    this.#endedAtLastResend = ended;
    return this.#call.mayResend && this.#idleResends < MOST_IDLE_RESENDS;
  }

  /** A replica that hangs, or fails every call, may still pass its probe, so each relapse keeps it aside for longer. */
  #judge(replica: Member, error: InferenceError): void {
    if (blamesReplica(error)) this.#setAside(replica);
    else if (replica.healthy && mayBlameReplica(error) && ++replica.strikes >= MOST_STRIKES) {
      this.#setAside(replica, replica.strikes - MOST_STRIKES + 1);
    }
  }

  #setAside(replica: Member, round?: number): void {
    if (this.model) replica.failedModel = this.model;
    replica.setAside(this.#routing.probe, round);
    this.#routing.replicas.refreshEarly();
  }

  /** How long to wait before the next attempt, or nothing if there is to be none. */
  #retryDelayMs(error: InferenceError, replica: Member | undefined): number | undefined {
    const { attempts, retry, deadlineMs } = this.#call;
    const { balancer, budget } = this.#routing;
    if (attempts >= (retry.maxAttempts ?? Infinity)) return undefined;
    if (error.retryAfterMs) this.#notBeforeMs = Math.max(this.#notBeforeMs, clockMs() + error.retryAfterMs);
    const untried = this.#candidates.filter((member) => !this.#tried?.includes(member));

    const request = this.#request as InferRequest;
    if (
      replica &&
      isModelMissing(error, this.model) &&
      SHOWS_MODEL_WORKS.has(this.#operation) &&
      balancer?.hasServed(request)
    ) {
      (this.#suspects ??= []).push(replica);
      if (untried.length > 0) return 0;
      if (this.#suspects.length >= this.#routing.replicas.members.length) balancer.forget(request);
      // Replicas that could not be reached may be back in a moment, and have the model.
      if (this.#candidates.every((member) => this.#suspects!.includes(member))) return undefined;
    } else if (!wasRefused(error) && !this.#mayRunAgain(error)) {
      return undefined;
    }

    // Moving a call off a failing replica adds no load, so it neither waits nor draws on the budget.
    const isSpent = attempts >= (retry.maxAttempts ?? DEFAULT_MAX_ATTEMPTS);
    if (wasRefused(error) && untried.length > 0) return 0;
    if (isSpent) return undefined;
    if (blamesReplica(error) && untried.some((member) => member.healthy)) return 0;
    // Nor does a first retry after a stale connection: each of those was earned by an earlier call that worked.
    if (error.delivery === "stale-connection" && attempts === 1) return 0;
    const askedMs = this.#notBeforeMs === 0 ? 0 : Math.ceil(this.#notBeforeMs - clockMs());
    const leftMs = deadlineMs === undefined ? LONGEST_RETRY_AFTER_MS : deadlineMs - clockMs();
    if ((askedMs > 0 && askedMs > leftMs) || !budget.spend()) return undefined;
    return Math.max(askedMs, backoffMs(++this.#waits, retry.initialBackoffMs, retry.maxBackoffMs));
  }

  /** Whether a call that may have run is to be repeated. */
  #mayRunAgain(error: InferenceError): boolean {
    const effect = effectOf(this.#operation, this.#request);
    if (effect === "stateful") return false;
    if (this.#call.retry.codes.includes(error.code)) return true;
    if (effect === "read") return error.code === "UNAVAILABLE";
    return error.delivery === "stale-connection" && (this.#operation === "infer" || this.#operation === "generate");
  }
}
