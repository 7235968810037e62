import { brokenFrame, type FieldReader, FrameSplitter } from "./frame-reader.js";
import { FieldWriter } from "./frame-writer.js";
import type { TensorSlots } from "./tensor-codec.js";
import { readMessage, writeMessage } from "./message-codec.js";
import type { ChannelMessage } from "./messages.js";
import type { Loan, TensorPool } from "./tensor-pool.js";

/** The part of a socket that an endpoint writes to. */
export interface Outlet {
  write(bytes: Uint8Array): unknown;
  readonly writableLength: number;
}

const FLUSH_BYTES = 48 * 1024;
/** Messages that follow each other within this time are a burst. */
const BURST_GAP_MS = 0.05;
/** So many messages of a burst go out singly before the rest are gathered. */
const BURST_HEAD = 8;
/** How long a freed slot may wait for another frame to travel with. */
const FREE_DELAY_MS = 20;
const RESOLVED = Promise.resolve();

/** One end of the channel between a host and a model process: messages over a socket, and large tensors in a pool. */
export class ChannelEnd {
  /** Whether the inputs of an execution are lent where they lie in the pool. Otherwise they are copied out of it. */
  lends = false;
  /** How many bytes of tensors it has copied out of the pool. */
  copiedBytes = 0;
  readonly #outlet: Outlet;
  readonly #pool: TensorPool | undefined;
  readonly #onMessage: (message: ChannelMessage, loans: readonly Loan[]) => void;
  readonly #writer = new FieldWriter();
  readonly #splitter = new FrameSplitter((frame) => this.#readFrame(frame));
  /** The slots of the message being written. */
  readonly #stored: number[] = [];
  /** The loans of the message being read. */
  #loans: Loan[] = [];
  #flushIsDue = false;
  #freeTimer: NodeJS.Timeout | undefined;
  #burstLength = 0;
  #lastSendMs = 0;
  #closed = false;

  readonly #owning: TensorSlots = {
    store: (tensor, byteSize) => {
      const slot = this.#pool?.store(tensor, byteSize);
      if (slot !== undefined) this.#stored.push(slot);
      return slot;
    },
    fetch: (slot, byteSize) => {
      const bytes = this.#needPool().copyOut(slot, byteSize);
      this.copiedBytes += byteSize;
      this.#free(slot);
      return bytes;
    },
  };

  readonly #lending: TensorSlots = {
    ...this.#owning,
    fetch: (slot, byteSize) => {
      const loan = this.#needPool().lend(slot, byteSize);
      this.#loans.push(loan);
      return new Uint8Array(loan.view);
    },
  };

  /** With an `execute` message, `onMessage` gets the loans that its inputs lie in, to {@link repay} afterwards. */
  constructor(
    outlet: Outlet,
    pool: TensorPool | undefined,
    onMessage: (message: ChannelMessage, loans: readonly Loan[]) => void,
  ) {
    this.#outlet = outlet;
    this.#pool = pool;
    this.#onMessage = onMessage;
  }

  /** Takes bytes from the socket. Throws when they are not frames. */
  receive(chunk: Buffer, length = chunk.length): void {
    this.#splitter.push(chunk, length);
  }

  /** Copies a message now, and writes it with the others of this turn of the event loop. */
  send(message: ChannelMessage): void {
    this.#append(message);
    if (this.#writer.length >= FLUSH_BYTES) return this.flush();
    if (this.#flushIsDue) return;
    this.#flushIsDue = true;
    // A tick that is queued from a microtask runs once all the others have: after the rest of this piece of work.
    void RESOLVED.then(this.#queueFlush);
  }

  /** Writes what has been sent now, except deep in a burst. For when a model's code, which may block, runs next. */
  flushPromptly(): void {
    if (!this.#flushIsDue) return;
    this.#burstLength = performance.now() - this.#lastSendMs < BURST_GAP_MS ? this.#burstLength + 1 : 0;
    if (this.#burstLength < BURST_HEAD) this.flush();
    this.#lastSendMs = performance.now();
  }

  flush(): void {
    if (this.#writer.length > 0 && !this.#closed) this.#writer.take(this.#write);
  }

  /** Empties the views of an execution's inputs, and frees their slots. */
  repay(loans: readonly Loan[]): void {
    for (const loan of loans) {
      // A slot that the model can still see is never reused, and such a model gets copies from now on.
      if (this.#needPool().recall(loan)) this.#free(loan.slot);
      else this.lends = false;
    }
  }

  /** Drops whatever is sent or received from now on. */
  silence(): void {
    this.#closed = true;
    clearTimeout(this.#freeTimer);
  }

  /** Also drops the pool. */
  close(): void {
    this.silence();
    this.#pool?.close();
  }

  readonly #queueFlush = (): void => process.nextTick(this.#flushDue);

  readonly #flushDue = (): void => {
    this.#flushIsDue = false;
    this.flush();
  };

  readonly #write = (frames: Buffer): boolean => {
    this.#outlet.write(frames);
    return this.#outlet.writableLength === 0;
  };

  #append(message: ChannelMessage): void {
    if (this.#closed) return;
    try {
      writeMessage(this.#writer, message, this.#owning);
    } catch (thrown) {
      for (const slot of this.#stored) this.#pool?.free(slot);
      throw thrown;
    } finally {
      if (this.#stored.length > 0) this.#stored.length = 0;
    }
  }

  #free(slot: number): void {
    this.#append({ type: "free", id: slot });
    this.#freeTimer ??= setTimeout(() => {
      this.#freeTimer = undefined;
      this.flush();
    }, FREE_DELAY_MS).unref();
  }

  #readFrame(frame: FieldReader): void {
    if (this.#closed) return;
    const message = readMessage(frame, this.#owning, this.lends ? this.#lending : this.#owning);
    if (message.type === "free") return this.#needPool().free(message.id);
    const loans = this.#loans;
    if (message.type === "execute") this.#loans = [];
    this.#onMessage(message, loans);
  }

  #needPool(): TensorPool {
    if (!this.#pool) throw brokenFrame("it names a slot, but there is no pool");
    return this.#pool;
  }
}
