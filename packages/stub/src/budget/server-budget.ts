import type { Duplex } from "node:stream";
import { InferenceError, type Limits } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import { Account } from "./account.js";

/** Requests and replies up to this size may use the last part of the budget, so that a full server still answers. */
export const SMALL_BYTES = 64 * 1024;
const LARGE_REQUESTS_SHARE = 3 / 4;
const LARGE_REPLIES_SHARE = 7 / 8;
/** A caller that has read nothing for this long is cut off when another needs its memory. */
const STALLED_MS = 5000;
/** How long a connection over the limit stays open to be told so. */
const REFUSED_CONNECTION_MS = 2000;

/** The server's one budget for the bytes of all requests and replies in flight, and its count of connections. */
export class ServerBudget {
  readonly limits: Limits;
  /** The bytes that all accounts hold, and those of the requests that the core has taken. */
  bytes = 0;
  /** Accounts with replies that their callers have yet to read. */
  readonly waitingForReaders = new Set<Account>();
  #connections = 0;
  #lastSweepMs = 0;

  constructor(limits: Limits) {
    this.limits = limits;
  }

  /**
   * Opens the account of one HTTP request or gRPC call. `cutOff` must end the call and drop its unsent replies. It is
   * called when the caller has stopped reading and others need the memory.
   */
  open(cutOff: (reason: InferenceError) => void): Account {
    return new Account(this, cutOff);
  }

  /**
   * Counts a connection until it closes. For one over the limit it returns the error with which to answer every call
   * on it, and closes it shortly afterwards.
   */
  connect(socket: Duplex): InferenceError | undefined {
    const { maxConnections } = this.limits;
    if (this.#connections < maxConnections) {
      this.#connections++;
      socket.once("close", () => this.#connections--);
      return undefined;
    }
    const timer = setTimeout(() => socket.destroy(), REFUSED_CONNECTION_MS).unref();
    socket.once("close", () => clearTimeout(timer));
    return busy(`it has ${maxConnections} connections open, which is its limit`, "maxConnections");
  }

  /** The error for `bytes` more of a request, unless they fit. `heldBytes` is what has been counted for it so far. */
  refuseRequest(bytes: number, heldBytes: number): InferenceError | undefined {
    const limit = this.limits.maxInFlightBytes;
    const size = heldBytes + bytes;
    if (size > limit) {
      const details = `the request is at least ${size} bytes, over the limit of ${limit} bytes; raise limits.maxInFlightBytes to allow it`;
      return new InferenceError("RESOURCE_EXHAUSTED", details, { delivery: "answered" });
    }
    if (this.#fits(bytes, size, LARGE_REQUESTS_SHARE, heldBytes)) return undefined;
    return busy(`a request of ${size} bytes does not fit ${this.#describe()}`, "maxInFlightBytes");
  }

  /** The error for a reply, unless it fits. `heldBytes` is what is still counted for its request. */
  refuseReply(bytes: number, heldBytes: number): InferenceError | undefined {
    if (this.#fits(bytes, bytes, LARGE_REPLIES_SHARE, heldBytes)) return undefined;
    const details = `the model ran, but its reply of ${bytes} bytes does not fit ${this.#describe()}; retry later, or raise limits.maxInFlightBytes`;
    return new InferenceError("RESOURCE_EXHAUSTED", details, { delivery: "answered" });
  }

  #fits(bytes: number, size: number, largeShare: number, heldBytes: number): boolean {
    const limit = this.limits.maxInFlightBytes;
    const ceiling = size <= SMALL_BYTES ? limit : limit * largeShare;
    if (this.bytes + bytes <= ceiling) return true;
    this.#cutOffStalled(ceiling - bytes);
    // On a server that is otherwise nearly idle, one request or reply may be as large as the whole budget.
    return this.bytes + bytes <= ceiling || (size <= limit && this.bytes - heldBytes <= limit / 64);
  }

  #cutOffStalled(targetBytes: number): void {
    const nowMs = clockMs();
    // A flood of refusals must not walk through every account for each one.
    if (nowMs - this.#lastSweepMs < STALLED_MS / 50) return;
    this.#lastSweepMs = nowMs;
    const stalled = [...this.waitingForReaders].filter(({ lastReadMs }) => nowMs - lastReadMs >= STALLED_MS);
    for (const account of stalled.sort((a, b) => b.unreadBytes - a.unreadBytes)) {
      if (this.bytes <= targetBytes || account.unreadBytes <= SMALL_BYTES) return;
      const details = `the caller left ${account.unreadBytes} bytes of replies unread for over ${STALLED_MS} ms, and the server needs the memory; read sooner, or raise limits.maxInFlightBytes`;
      account.cutOff(new InferenceError("RESOURCE_EXHAUSTED", details));
    }
  }

  #describe(): string {
    return `beside the ${this.bytes} bytes in flight, under the limit of ${this.limits.maxInFlightBytes} bytes`;
  }
}

function busy(reason: string, limit: keyof Limits): InferenceError {
  const details = `Server is busy: ${reason}; retry later, or raise limits.${limit}`;
  return new InferenceError("RESOURCE_EXHAUSTED", details, { delivery: "not-run" });
}
