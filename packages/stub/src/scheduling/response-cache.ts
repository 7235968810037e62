import { createHash } from "node:crypto";
import { type InferRequest, isDouble, tensorToBytes } from "@x/protocol";
import { mapValues } from "@x/protocol/internal";
import type { JobResponse } from "@x/runtime/internal";
import { weightOf } from "./weight.js";

// Roughly what the heap spends on an entry, and on each of its tensors, besides the data.
const OVERHEAD_BYTES = 176;

/** Responses by request, within a byte limit. The least recently used go first. It shares no memory with anyone. */
export class ResponseCache {
  readonly counts = { hits: 0, misses: 0, evictions: 0 };
  readonly #maxBytes: number;
  /** In order of last use. */
  readonly #entries = new Map<string, { readonly response: JobResponse; readonly bytes: number }>();
  #bytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** What the entries cost now. */
  get byteSize(): number {
    return this.#bytes;
  }

  get utilization(): number {
    return this.#bytes / this.#maxBytes;
  }

  get entryCount(): number {
    return this.#entries.size;
  }

  /** A digest of all that can change the answer. `scope` names one load of one model version. */
  keyOf(scope: string, { inputs, parameters, outputs = {}, sequence }: InferRequest): string {
    const tensors = sortedEntries(inputs);
    const bytes = tensors.map(([, tensor]) => tensorToBytes(tensor));
    const header = JSON.stringify([
      scope,
      sequence && [typeof sequence.id === "string", String(sequence.id), sequence.start, sequence.end],
      tensors.map(([name, { datatype, shape }], index) => [name, datatype, shape, bytes[index]!.length]),
      sortedEntries(parameters).map(([name, value]) => {
        const plain = isDouble(value) ? value.value : value;
        return [name, typeof plain, Object.is(plain, -0) ? "-0" : String(plain)];
      }),
      sortedEntries(outputs).map(([name, { classification }]) => [name, classification ?? 0]),
    ]);
    const hash = createHash("sha256").update(header);
    for (const part of bytes) hash.update(part);
    return hash.digest("base64");
  }

  /** A copy of the stored response. */
  get(key: string): JobResponse | undefined {
    const entry = this.#entries.get(key);
    this.counts[entry ? "hits" : "misses"]++;
    if (!entry) return undefined;
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    return copyResponse(entry.response);
  }

  /** Stores a copy, unless it is larger than the whole cache. */
  set(key: string, response: JobResponse): void {
    const bytes = costOf(response);
    if (bytes > this.#maxBytes) return;
    this.#delete(key);
    for (const oldest of this.#entries.keys()) {
      if (this.#bytes + bytes <= this.#maxBytes) break;
      this.#delete(oldest);
      this.counts.evictions++;
    }
    this.#entries.set(key, { response: copyResponse(response), bytes });
    this.#bytes += bytes;
  }

  #delete(key: string): void {
    this.#bytes -= this.#entries.get(key)?.bytes ?? 0;
    this.#entries.delete(key);
  }
}

function sortedEntries<T>(record: Readonly<Record<string, T>>): [string, T][] {
  return Object.entries(record).sort(([a], [b]) => (a < b ? -1 : 1));
}

function copyResponse({ outputs, parameters }: JobResponse): JobResponse {
  return { outputs: mapValues(outputs, (tensor) => tensor.clone()), parameters: { ...parameters } };
}

function costOf({ outputs, parameters }: JobResponse): number {
  return OVERHEAD_BYTES * (1 + Object.keys(outputs).length) + weightOf(outputs, parameters);
}
