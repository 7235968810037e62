import type { InferenceError } from "@x/protocol";
import { clockMs, type Deferred, deferred } from "@x/protocol/internal";
import type { ServerBudget } from "./server-budget.js";

const MOST_SHARE_BYTES = 32 * 1024 * 1024;
/** How many shares a caller's unread and expected replies may take together. */
const EXPECTED_SHARES = 3;
/** Running requests may be waiting for those that are held back, so their replies are expected for only this long. */
const EXPECTATION_MS = 1000;

/** A request that has replies waiting in the core. A lower `order` came earlier. */
interface Holder {
  readonly order: number;
}

/**
 * One caller's part of the server's budget: an HTTP request, a gRPC call, or a whole gRPC stream.
 *
 * A front end counts the bytes that it is receiving and sending, and passes the account on as `call.account`. The core
 * counts the replies that wait for the front end, through a `Claim` for each request.
 */
export class Account {
  readonly budget: ServerBudget;
  /** When the caller last took a reply, or when the first unread one came. */
  lastReadMs = 0;
  readonly #cutOff: (reason: InferenceError) => void;
  #receivingBytes = 0;
  #sendingBytes = 0;
  #heldBytes = 0;
  #holders: Set<Holder> | undefined;
  /** The likely size of the next reply of each running request. */
  #expected: Map<Holder, number> | undefined;
  #expectedBytes = 0;
  #expectationTimer: NodeJS.Timeout | undefined;
  #change: Deferred<void> | undefined;
  /** The earliest request that waits for `#change`. No later one may overtake it. */
  #firstHeldBack = Infinity;
  #isClosed = false;

  constructor(budget: ServerBudget, cutOff: (reason: InferenceError) => void) {
    this.budget = budget;
    this.#cutOff = cutOff;
  }

  /** The bytes of replies that the caller has not taken, in the core and in the front end. */
  get unreadBytes(): number {
    return this.#sendingBytes + this.#heldBytes;
  }

  /** How far one caller may run ahead, in unanswered requests or in unread replies, before it has to wait. */
  get shareBytes(): number {
    return Math.min(MOST_SHARE_BYTES, this.budget.limits.maxInFlightBytes / 16);
  }

  /** Counts bytes of a request before they are buffered or inflated. Throws RESOURCE_EXHAUSTED if they do not fit. */
  receive(bytes: number): void {
    if (this.#isClosed) return;
    const refusal = this.budget.refuseRequest(bytes, this.#receivingBytes);
    if (refusal) throw refusal;
    this.#receivingBytes += bytes;
    this.budget.bytes += bytes;
  }

  /** Stops counting what `receive` counted, by default all of it. Call it just before the core takes the request. */
  received(bytes = this.#receivingBytes): void {
    if (this.#isClosed) return;
    this.#receivingBytes -= bytes;
    this.budget.bytes -= bytes;
  }

  /** Counts reply bytes that were handed to the socket. */
  send(bytes: number): void {
    if (this.#isClosed) return;
    this.#sendingBytes += bytes;
    this.#addUnread(bytes);
  }

  /** Stops counting reply bytes that the socket has taken. */
  sent(bytes: number): void {
    if (this.#isClosed) return;
    this.#sendingBytes -= bytes;
    this.#addUnread(-bytes);
  }

  /** Stops counting everything, once the call is over. Nothing is counted after this. */
  close(): void {
    if (this.#isClosed) return;
    const heldBytes = this.#heldBytes;
    this.#heldBytes = 0;
    this.#addUnread(-heldBytes);
    this.received();
    this.sent(this.#sendingBytes);
    this.#isClosed = true;
  }

  /** Ends the call of a caller that has stopped reading. */
  cutOff(reason: InferenceError): void {
    this.close();
    this.#cutOff(reason);
  }

  /** Counts more or fewer bytes of replies that the core holds for a request. `total` is what it now holds for it. */
  hold(holder: Holder, change: number, total: number): void {
    if (this.#isClosed) return;
    if (total > 0) (this.#holders ??= new Set()).add(holder);
    else this.#holders?.delete(holder);
    this.#heldBytes += change;
    this.#addUnread(change);
  }

  /** Notes how large a running request's reply is likely to be. 0 takes the note back. */
  expect(holder: Holder, bytes: number): void {
    const before = this.#expected?.get(holder) ?? 0;
    if (bytes === before) return;
    if (bytes > 0) (this.#expected ??= new Map()).set(holder, bytes);
    else this.#expected?.delete(holder);
    this.#expectedBytes += bytes - before;
    if (bytes < before) this.#wakeIfRoom();
  }

  /**
   * While a request must not start because its caller is behind, a promise for the time to ask again.
   *
   * Replies that leave in order wait for earlier requests, so a request is never held back by later ones' replies. A
   * sequence's step may be what an earlier request waits for, so it is held back by the socket only.
   */
  holdBack({ order }: Holder, isStep: boolean, hasStarted: boolean): Promise<void> | undefined {
    const { shareBytes, unreadBytes } = this;
    if (unreadBytes >= shareBytes) {
      if (this.#sendingBytes === 0 && (isStep || !this.#holdsReplyBefore(order))) return undefined;
    } else if (hasStarted || (this.#hasRoom(1) && order < this.#firstHeldBack)) {
      return undefined;
    }
    if (this.#expectedBytes > 0) this.#expectationTimer ??= setTimeout(() => this.#forget(), EXPECTATION_MS).unref();
    this.#firstHeldBack = Math.min(this.#firstHeldBack, order);
    return (this.#change ??= deferred()).promise;
  }

  #hasRoom(part: number): boolean {
    const { unreadBytes } = this;
    const roomBytes = this.shareBytes * part;
    return unreadBytes < roomBytes && unreadBytes + this.#expectedBytes < roomBytes * EXPECTED_SHARES;
  }

  #holdsReplyBefore(order: number): boolean {
    for (const holder of this.#holders ?? []) if (holder.order < order) return true;
    return false;
  }

  #addUnread(change: number): void {
    if (change === 0) return;
    const { budget, unreadBytes } = this;
    budget.bytes += change;
    if (change < 0 || unreadBytes === change) this.lastReadMs = clockMs();
    if (unreadBytes === change) budget.waitingForReaders.add(this);
    else if (unreadBytes === 0) budget.waitingForReaders.delete(this);
    if (change > 0) return;
    // With the socket idle, what is left may be waiting for a request that was held back.
    if (this.#sendingBytes === 0 && unreadBytes > 0) this.#wake();
    else this.#wakeIfRoom();
  }

  #forget(): void {
    this.#expected = this.#expectationTimer = undefined;
    this.#expectedBytes = 0;
    this.#wake();
  }

  #wakeIfRoom(): void {
    if (this.#change && this.#hasRoom(3 / 4)) this.#wake();
  }

  #wake(): void {
    clearTimeout(this.#expectationTimer);
    this.#change?.resolve();
    this.#change = this.#expectationTimer = undefined;
    this.#firstHeldBack = Infinity;
  }
}
