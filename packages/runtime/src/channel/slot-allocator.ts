/** Slots start at multiples of this, which is a multiple of every page size. A slot is named by that multiple. */
export const UNIT_BYTES = 64 * 1024;
/** How long memory stays with the pool after it was last needed. */
export const LINGER_MS = 1000;

interface Extent {
  start: number;
  end: number;
}

/** Hands out runs of units, lowest first, so that the same warm pages serve call after call. */
export class SlotAllocator {
  readonly #free: Extent[];
  readonly #sizes = new Map<number, number>();
  readonly #discard: (start: number, units: number) => void;
  #touchedEnd = 0;
  #recentEnd = 0;
  #timer: NodeJS.Timeout | undefined;

  /** Manages `units` units from `first` on. `discard` gives a run's pages back to the system. */
  constructor(first: number, units: number, discard: (start: number, units: number) => void) {
    this.#free = [{ start: first, end: first + units }];
    this.#discard = discard;
  }

  /** The first unit of a free run with room for `byteSize`, if there is one. */
  allocate(byteSize: number): number | undefined {
    const units = Math.ceil(byteSize / UNIT_BYTES);
    const index = this.#free.findIndex(({ start, end }) => end - start >= units);
    const extent = this.#free[index];
    if (!extent) return undefined;
    const slot = extent.start;
    extent.start += units;
    if (extent.start === extent.end) this.#free.splice(index, 1);
    this.#sizes.set(slot, units);
    this.#recentEnd = Math.max(this.#recentEnd, slot + units);
    this.#touchedEnd = Math.max(this.#touchedEnd, slot + units);
    return slot;
  }

  /** Returns whether the slot was in use. */
  free(slot: number): boolean {
    const units = this.#sizes.get(slot);
    if (units === undefined) return false;
    this.#sizes.delete(slot);
    const found = this.#free.findIndex(({ start }) => start > slot);
    const index = found < 0 ? this.#free.length : found;
    const before = this.#free[index - 1]?.end === slot ? this.#free[index - 1] : undefined;
    const after = this.#free[index]?.start === slot + units ? this.#free[index] : undefined;
    const merged = { start: before?.start ?? slot, end: after?.end ?? slot + units };
    this.#free.splice(before ? index - 1 : index, (before ? 1 : 0) + (after ? 1 : 0), merged);
    this.#shrinkLater();
    return true;
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #shrinkLater(): void {
    this.#timer ??= setTimeout(() => this.#shrink(), LINGER_MS).unref();
  }

  /** Discards the free memory above the highest slot that was handed out since the last time. */
  #shrink(): void {
    this.#timer = undefined;
    for (const extent of this.#free) {
      const start = Math.max(extent.start, this.#recentEnd);
      const end = Math.min(extent.end, this.#touchedEnd);
      if (start < end) this.#discard(start, end - start);
    }
    if (this.#recentEnd > 0) this.#shrinkLater();
    this.#recentEnd = 0;
  }
}
