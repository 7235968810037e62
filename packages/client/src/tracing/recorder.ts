import type { SpanFacts } from "@x/protocol";
import { decodeUtf8, encodeUtf8, setOwn } from "@x/protocol/internal";
import type { TraceRecord } from "./chrome-trace.js";

/** A trace: the id that a caller sent, or the number of one that began here. */
export type TraceKey = string | number;

type Slot = SpanFacts[string] | undefined;

const LONGEST_TEXT = 120;
/** V8 copies a piece of a string that is shorter than this, and points into the whole for a longer one. */
const SHORTEST_SLICE = 13;
const MOST_TEXTS = 4096;
const MOST_FACTS = 8;
const PAGE_RECORDS = 512;

interface Page {
  /** For each record: its start and end. */
  readonly times: Float64Array;
  /** For each record: its name, trace and process, then each fact's name and value, then a gap. */
  readonly slots: Slot[];
}

/**
 * A ring of records that holds numbers and short strings, and nothing that could lead back to a request. Records are
 * slots in reused arrays, because objects that outlive their call would cost the collector more than all else here.
 */
export class Recorder {
  readonly #capacity: number;
  readonly #texts = new Map<string, string>();
  /** One more than the capacity needs, so that the page being written again holds no record that is still wanted. */
  readonly #pageCount: number;
  #pages: Page[] = [];
  #count = 0;
  #nextSlot = 0;
  #lastNumber = 0;
  #seed: BigUint64Array | undefined;

  constructor(capacity: number) {
    this.#capacity = capacity;
    this.#pageCount = Math.ceil(capacity / PAGE_RECORDS) + 1;
  }

  get dropped(): number {
    return Math.max(0, this.#count - this.#capacity);
  }

  /** Oldest first. */
  get records(): TraceRecord[] {
    const { dropped } = this;
    const records: TraceRecord[] = [];
    for (let first = dropped - (dropped % PAGE_RECORDS); first < this.#count; first += PAGE_RECORDS) {
      records.push(...this.#read(this.#pageFor(first), Math.min(PAGE_RECORDS, this.#count - first)));
    }
    return records.slice(dropped % PAGE_RECORDS);
  }

  add(
    name: string,
    trace: TraceKey,
    startMs: number,
    endMs: number,
    processId: number,
    facts?: SpanFacts,
    more?: SpanFacts,
  ): void {
    const { times, slots } = this.#pageFor(this.#count);
    const place = this.#count++ % PAGE_RECORDS;
    times[2 * place] = startMs;
    times[2 * place + 1] = Math.max(startMs, endMs);
    let next = place === 0 ? 0 : this.#nextSlot;
    slots[next++] = this.#keep(name);
    slots[next++] = trace;
    slots[next++] = processId;
    const end = next + 2 * MOST_FACTS;
    if (facts) next = this.#writeFacts(facts, slots, next, end);
    if (more) next = this.#writeFacts(more, slots, next, end);
    slots[next++] = undefined;
    this.#nextSlot = next;
  }

  clear(): void {
    this.#pages = [];
    this.#count = 0;
  }

  /** A number for a new trace. It becomes an id only when something needs one. */
  nextTrace(): number {
    return ++this.#lastNumber;
  }

  /** 32 hex digits. */
  traceId(trace: TraceKey): string {
    return typeof trace === "string" ? trace : this.#hex(0, trace) + this.#hex(1, trace);
  }

  /** 16 hex digits. */
  nextSpanId(): string {
    return this.#hex(1, ++this.#lastNumber);
  }

  /** Spreads consecutive numbers over 64 bits from a random start, since samplers downstream read ids as random. */
  #hex(half: 0 | 1, number: number): string {
    this.#seed ??= crypto.getRandomValues(new BigUint64Array(2));
    const bits = BigInt.asUintN(64, this.#seed[half]! + BigInt(number) * 0x9e3779b97f4a7c15n);
    return bits.toString(16).padStart(16, "0");
  }

  #writeFacts(facts: SpanFacts, slots: Slot[], start: number, end: number): number {
    let next = start;
    for (const name in facts) {
      const value = facts[name];
      const isPlain = typeof value === "string" || typeof value === "number" || typeof value === "boolean";
      if (!isPlain || next === end) continue;
      slots[next++] = name;
      slots[next++] = typeof value === "string" ? this.#keep(value) : value;
    }
    return next;
  }

  #pageFor(record: number): Page {
    const index = Math.floor(record / PAGE_RECORDS) % this.#pageCount;
    return (this.#pages[index] ??= { times: new Float64Array(2 * PAGE_RECORDS), slots: [] });
  }

  #read({ times, slots }: Page, count: number): TraceRecord[] {
    let next = 0;
    return Array.from({ length: count }, (_, place) => {
      const [name, trace, processId] = slots.slice(next, (next += 3));
      const facts: Record<string, SpanFacts[string]> = {};
      for (; slots[next] !== undefined; next += 2) setOwn(facts, slots[next] as string, slots[next + 1]!);
      next++;
      return {
        name: name as string,
        traceId: this.traceId(trace as TraceKey),
        startMs: times[2 * place]!,
        endMs: times[2 * place + 1]!,
        processId: processId as number,
        facts,
      };
    });
  }

  /** A short copy of some text. The text itself may be a slice that keeps a whole request body alive. */
  #keep(text: string): string {
    if (text.length < SHORTEST_SLICE) return text;
    const short = text.length > LONGEST_TEXT ? text.slice(0, LONGEST_TEXT) : text;
    let copy = this.#texts.get(short);
    if (copy === undefined) {
      if (this.#texts.size >= MOST_TEXTS) this.#texts.clear();
      copy = decodeUtf8(encodeUtf8(short));
      this.#texts.set(copy, copy);
    }
    return copy;
  }
}
