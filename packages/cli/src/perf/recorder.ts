import type { ErrorCode } from "@x/protocol";
import { toInferenceError } from "@x/protocol/internal";
import { TokenRecorder } from "./llm/tokens.js";
import type { FailureCount } from "./results.js";
import { TimeDistribution } from "./time-distribution.js";
import type { Completion } from "./workload.js";

/** Without one success, this many failures end a step: more of them would say nothing new. */
const HOPELESS_FAILURES = 100;

/** What has happened in one step of a sweep. */
export class LevelRecorder {
  readonly latency = new TimeDistribution();
  readonly firstResponse = new TimeDistribution();
  /** How long after it was due each request was sent. */
  readonly sendDelay = new TimeDistribution();
  readonly tokens = new TokenRecorder();
  readonly failures = new Map<ErrorCode, FailureCount>();
  phase: "warming up" | "measuring" = "warming up";
  succeeded = 0;
  failed = 0;
  rows = 0;
  responses = 0;
  #hasEverSucceeded = false;
  #failedCalls = 0;

  get isHopeless(): boolean {
    return !this.#hasEverSucceeded && this.#failedCalls >= HOPELESS_FAILURES;
  }

  /** `startedAt` is absent for a request that only keeps up the load. */
  success(answer: Completion, startedAt: number | undefined): void {
    this.#hasEverSucceeded = true;
    if (startedAt === undefined) return;
    this.latency.add(performance.now() - startedAt);
    if (answer.firstResponseAt !== undefined) this.firstResponse.add(answer.firstResponseAt - startedAt);
    if (answer.tokens) this.tokens.add(answer.tokens, startedAt);
    this.succeeded++;
    this.rows += answer.rows;
    this.responses += answer.responses;
  }

  failure(thrown: unknown, wasSent = true): void {
    if (wasSent) this.#failedCalls++;
    const { code, details } = toInferenceError(thrown);
    const known = this.failures.get(code);
    if (known) known.count++;
    else this.failures.set(code, { code, message: details, count: 1 });
    this.failed++;
  }
}
