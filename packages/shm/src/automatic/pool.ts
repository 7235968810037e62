import type { Cancellation } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import type { AutomaticSettings } from "./options.js";
import type { ServerLink } from "./server-link.js";
import { Slot } from "./slot.js";

const PAGE_BYTES = 4096;
/** Each slot is an open file, here and in the server. */
const MAX_SLOTS = 512;
/** A free slot this many times too large is kept for a call that needs it, while there is room for a new one. */
const MAX_OVERSIZE = 4;
/** How long the pool stops growing after the system has had no memory for it. */
const GROWTH_PAUSE_MS = 5000;

/** One of four sizes in each doubling, so that calls of similar size share slots and at most a fifth is wasted. */
function sizeClass(byteSize: number): number {
  const step = Math.max(PAGE_BYTES, 2 ** (Math.floor(Math.log2(byteSize)) - 2));
  return Math.ceil(byteSize / step) * step;
}

const totalBytes = (slots: Iterable<Slot>): number => [...slots].reduce((sum, slot) => sum + slot.byteSize, 0);

/** The slots of all servers, under one cap. */
export class Pool {
  readonly #settings: AutomaticSettings;
  readonly #slots = new Set<Slot>();
  readonly #removals = new Set<Promise<void>>();
  #timer: NodeJS.Timeout | undefined;
  #growthPausedUntilMs = 0;

  constructor(settings: AutomaticSettings) {
    this.#settings = settings;
  }

  /** A slot for one call, or nothing while the pool is full. Fails if the system cannot provide the memory. */
  take(link: ServerLink, byteSize: number, cancellation: Cancellation): Slot | Promise<Slot> | undefined {
    const best = this.#smallestFree(link, byteSize);
    const newBytes = Math.min(sizeClass(byteSize), this.#settings.maxSlotBytes);
    const mayGrow = this.#settings.strict || clockMs() >= this.#growthPausedUntilMs;
    if (best && (best.byteSize <= newBytes * MAX_OVERSIZE || !mayGrow || !this.#fits(this.#slots, newBytes))) {
      best.state = "busy";
      return best;
    }
    return mayGrow && this.#makeRoom(newBytes) ? this.#grow(new Slot(link, newBytes), cancellation) : undefined;
  }

  /**
   * Ends a call's use of a slot. One that a server may still touch is retired. It stays registered for the idle time,
   * and so under the cap, since the server holds its memory for as long as the request runs.
   */
  give(slot: Slot, serverHasFinished: boolean): void {
    slot.state = serverHasFinished ? "free" : "retired";
    slot.sinceMs = clockMs();
    this.#scheduleTrim();
  }

  remove(slot: Slot): void {
    if (!this.#slots.delete(slot)) return;
    const removal = slot.close().finally(() => this.#removals.delete(removal));
    this.#removals.add(removal);
  }

  /** Removes the slots of some servers. */
  async close(links: readonly ServerLink[]): Promise<void> {
    for (const slot of this.#slots) if (links.includes(slot.link)) this.remove(slot);
    if (this.#slots.size === 0) {
      clearTimeout(this.#timer);
      this.#timer = undefined;
    }
    await Promise.all(this.#removals);
  }

  #smallestFree(link: ServerLink, byteSize: number): Slot | undefined {
    let best: Slot | undefined;
    for (const slot of this.#slots) {
      const serves = slot.state === "free" && slot.link === link && slot.byteSize >= byteSize;
      if (serves && (best === undefined || slot.byteSize < best.byteSize)) best = slot;
    }
    try {
      best?.checkIntact();
      return best;
    } catch {
      this.remove(best!);
      return this.#smallestFree(link, byteSize);
    }
  }

  #fits(slots: ReadonlySet<Slot>, byteSize: number): boolean {
    return slots.size < MAX_SLOTS && totalBytes(slots) + byteSize <= this.#settings.maxPoolBytes;
  }

  /** Removes the free slots that have waited longest, if that can make room. */
  #makeRoom(byteSize: number): boolean {
    const slots = [...this.#slots];
    if (!this.#fits(new Set(slots.filter(({ state }) => state !== "free")), byteSize)) return false;
    const free = slots.filter(({ state }) => state === "free").sort((a, b) => b.sinceMs - a.sinceMs);
    while (!this.#fits(this.#slots, byteSize)) this.remove(free.pop()!);
    return true;
  }

  async #grow(slot: Slot, cancellation: Cancellation): Promise<Slot> {
    this.#slots.add(slot);
    try {
      // Slots on their way out still hold their memory.
      if (this.#removals.size > 0) await cancellation.race(Promise.all(this.#removals));
      slot.open(this.#settings.mode);
      return slot;
    } catch (error) {
      if (!cancellation.reason) this.#growthPausedUntilMs = clockMs() + GROWTH_PAUSE_MS;
      this.remove(slot);
      throw error;
    }
  }

  #scheduleTrim(): void {
    this.#timer ??= setTimeout(() => this.#trim(), this.#settings.idleTimeoutMs).unref();
  }

  #trim(): void {
    this.#timer = undefined;
    const cutOffMs = clockMs() - this.#settings.idleTimeoutMs;
    for (const slot of this.#slots) if (slot.state !== "busy" && slot.sinceMs <= cutOffMs) this.remove(slot);
    if (this.#slots.size > 0) this.#scheduleTrim();
  }
}
