import { type Deferred, deferred } from "@x/protocol/internal";

/** How far the sender of one request's responses may run ahead of their reader. */
const WINDOW_BYTES = 4 * 1024 * 1024;
/** A response counts for at least this, which bounds the number of small ones. */
const LEAST_BYTES = 16 * 1024;
/** A response of this size gets its credit back at once, so its sender may wait for that. */
const LARGE_BYTES = 1024;
/** How far all the requests of one process may run ahead together. Past it, each has one large response under way. */
const TOTAL_BYTES = 16 * 1024 * 1024;

/** The weight of the large responses that some requests have outstanding together. */
export interface WindowTotal {
  weight: number;
}

/** The sending side of one request's window. */
export class SendWindow {
  readonly #total: WindowTotal;
  #spent = 0;
  /** This request's part of the total. */
  #spentOnLarge = 0;
  #room: Deferred<void> | undefined;

  constructor(total: WindowTotal = { weight: 0 }) {
    this.#total = total;
  }

  /** Whether the sender has to wait for the reader. */
  get full(): boolean {
    return this.#spent >= WINDOW_BYTES || (this.#spentOnLarge > 0 && this.#total.weight >= TOTAL_BYTES);
  }

  /** Counts a response whose outputs have `byteSize` bytes. When the window is now full, returns a promise for room. */
  spend(byteSize: number): Promise<void> | undefined {
    const weight = Math.max(byteSize, LEAST_BYTES);
    this.#spent += weight;
    if (byteSize >= LARGE_BYTES) this.#setSpentOnLarge(this.#spentOnLarge + weight);
    return this.full ? (this.#room ??= deferred()).promise : undefined;
  }

  grant(weight: number): void {
    this.#spent -= weight;
    this.#setSpentOnLarge(this.#spentOnLarge - weight);
    if (this.full) return;
    this.#room?.resolve();
    this.#room = undefined;
  }

  /** Never holds the sender back again: its request is over. */
  open(): void {
    this.grant(Infinity);
  }

  #setSpentOnLarge(weight: number): void {
    const spentOnLarge = Math.max(0, Math.min(weight, this.#spent));
    this.#total.weight += spentOnLarge - this.#spentOnLarge;
    this.#spentOnLarge = spentOnLarge;
  }
}

/** The reading side of one request's window. It gives the credit for small responses back in halves of the window. */
export class ReceiveWindow {
  #owed = 0;

  /** Counts a response as read, and gives the credit to send now, or 0. */
  consume(byteSize: number): number {
    const owed = this.#owed + Math.max(byteSize, LEAST_BYTES);
    this.#owed = owed < WINDOW_BYTES / 2 && byteSize < LARGE_BYTES ? owed : 0;
    return owed - this.#owed;
  }
}
