import type { ErrorCode } from "@x/protocol";
import { isErrorCode } from "@x/protocol/internal";
import { checkCount, checkDuration, checkOptionNames, wrongValue } from "./check.js";

/** How a call is retried. */
export interface RetryOptions {
  /**
   * The most attempts, including the first. By default 3, though a call that did not run then still tries every replica
   * once.
   */
  readonly maxAttempts?: number | undefined;
  /** The backoff before the first retry. It doubles for each retry, and jitter shortens it. 50 by default. */
  readonly initialBackoffMs?: number | undefined;
  /** 2,000 by default. */
  readonly maxBackoffMs?: number | undefined;
  /** Also retry reads and stateless inference on these codes, although the model may then run twice. */
  readonly codes?: readonly ErrorCode[] | undefined;
}

/** How a client's calls are retried. */
export interface ClientRetryOptions extends RetryOptions {
  /** Keeps retries from multiplying the load on servers that are failing. */
  readonly budget?: RetryBudgetOptions | undefined;
}

/** How many retries a client may make, over all of its calls. */
export interface RetryBudgetOptions {
  /** Retries earned by each call. 0.1 by default. */
  readonly ratio?: number | undefined;
  /** The most retries that the budget holds. A new client starts with a full budget. 50 by default. */
  readonly reserve?: number | undefined;
}

/** Checked retry options. */
export interface RetryPolicy {
  /** Absent unless the user chose it. */
  readonly maxAttempts: number | undefined;
  readonly initialBackoffMs: number;
  readonly maxBackoffMs: number;
  readonly codes: readonly ErrorCode[];
}

const DEFAULT_POLICY: RetryPolicy = { maxAttempts: undefined, initialBackoffMs: 50, maxBackoffMs: 2000, codes: [] };
const NO_RETRIES: RetryPolicy = { ...DEFAULT_POLICY, maxAttempts: 1 };
const CALL_NAMES = new Set(Object.keys(DEFAULT_POLICY));
const CLIENT_NAMES = new Set([...CALL_NAMES, "budget"]);
const BUDGET_NAMES = new Set(["ratio", "reserve"]);

/** Checks a client's `retry` option or, given the client's policy, a call's. */
export function resolveRetry(option: boolean | RetryOptions | undefined, inherited?: RetryPolicy): RetryPolicy {
  if (option === undefined) return inherited ?? DEFAULT_POLICY;
  if (option === false) return NO_RETRIES;
  const base = inherited === undefined || inherited === NO_RETRIES ? DEFAULT_POLICY : inherited;
  if (option === true) return base;
  checkOptionNames(option, inherited ? CALL_NAMES : CLIENT_NAMES, "retry");
  const { maxAttempts, codes = base.codes } = option;
  if (!Array.isArray(codes as unknown) || !codes.every(isErrorCode)) {
    throw wrongValue("retry.codes", 'a list of error codes such as "UNAVAILABLE"', codes);
  }
  return {
    maxAttempts: maxAttempts === undefined ? base.maxAttempts : checkCount(maxAttempts, "retry.maxAttempts"),
    initialBackoffMs: checkDuration(option.initialBackoffMs, "retry.initialBackoffMs") ?? base.initialBackoffMs,
    maxBackoffMs: checkDuration(option.maxBackoffMs, "retry.maxBackoffMs") ?? base.maxBackoffMs,
    codes,
  };
}

/** A bucket that calls fill slowly and retries drain. */
export class RetryBudget {
  readonly #ratio: number;
  readonly #reserve: number;
  #tokens: number;

  constructor(options: RetryBudgetOptions = {}) {
    checkOptionNames(options, BUDGET_NAMES, "retry.budget");
    const { ratio = 0.1, reserve = 50 } = options;
    if (typeof ratio !== "number" || !(ratio >= 0)) throw wrongValue("retry.budget.ratio", "a number from 0 up", ratio);
    this.#ratio = ratio;
    this.#tokens = this.#reserve = checkCount(reserve, "retry.budget.reserve");
  }

  /** Counts a call. */
  earn(): void {
    this.#tokens = Math.min(this.#reserve, this.#tokens + this.#ratio);
  }

  /** Pays for a retry, if the budget can. */
  spend(): boolean {
    if (this.#tokens < 1) return false;
    this.#tokens--;
    return true;
  }
}
