import type { Pace } from "../contracts/scheduler.js";
import type { Account } from "./account.js";
import type { ReplySize } from "./reply-size.js";
import { SMALL_BYTES } from "./server-budget.js";

let lastOrder = 0;

/** What one request on a stream holds of its caller's account: the replies that wait in the core, and those to come. */
export class Claim implements Pace {
  readonly order = ++lastOrder;
  readonly #account: Account;
  readonly #isStep: boolean;
  readonly #replySize: ReplySize;
  #heldBytes = 0;
  /** Undefined until the request starts. */
  #expectedBytes: number | undefined;

  constructor(account: Account, replySize: ReplySize, isStep: boolean) {
    this.#account = account;
    this.#replySize = replySize;
    this.#isStep = isStep;
  }

  holdBack(): Promise<void> | undefined {
    return this.#account.holdBack(this, this.#isStep, this.#expectedBytes !== undefined);
  }

  start(): void {
    if (this.#expectedBytes === undefined) this.#expect(this.#replySize.expectedBytes);
  }

  /** Notes that the model has sent a reply. After a small one, the next are taken to be small too. */
  replied(bytes: number): void {
    this.#replySize.note(bytes);
    this.#expect(bytes > SMALL_BYTES ? Math.max(0, (this.#expectedBytes ?? 0) - bytes) : 0);
  }

  /** Notes that the model will send no more. */
  finish(): void {
    this.#expect(0);
  }

  /** Sets the bytes of the replies that wait in the core. */
  hold(bytes: number): void {
    const change = bytes - this.#heldBytes;
    this.#heldBytes = bytes;
    if (change !== 0) this.#account.hold(this, change, bytes);
  }

  #expect(bytes: number): void {
    this.#expectedBytes = bytes;
    this.#account.expect(this, bytes);
  }
}
