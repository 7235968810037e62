import { accessSync, constants } from "node:fs";
import { appendFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { invalidArgument, messageOf } from "@x/protocol/internal";
import type { Logger } from "@x/runtime/internal";
import type { RequestTrace, TraceSink } from "./request-trace.js";

// Traces for the unnumbered file leave memory once there is this much text.
const SPILL_LENGTH = 1 << 20;

/** Writes Triton's trace files: JSON arrays of records that are joined by `id`. */
export class TraceFile implements TraceSink {
  readonly #path: string;
  readonly #log: Logger;
  #records: string[] = [];
  #length = 0;
  #requests = 0;
  #nextIndex = 0;
  #numbered = false;
  #mainIsOpen = false;
  #writing = Promise.resolve();

  constructor(path: string, log: Logger) {
    this.#path = path;
    this.#log = log;
    try {
      // The first write may be as late as the shutdown, when every trace would be lost.
      accessSync(dirname(path), constants.W_OK);
    } catch (cause) {
      throw invalidArgument(`cannot write the trace file: ${messageOf(cause)}`, { cause });
    }
  }

  write(traces: readonly RequestTrace[], logFrequency: number): void {
    for (const record of traces.flatMap(toRecords)) {
      const text = JSON.stringify(record);
      this.#records.push(text);
      this.#length += text.length;
    }
    this.#numbered = logFrequency > 0;
    if (this.#numbered ? ++this.#requests >= logFrequency : this.#length >= SPILL_LENGTH) this.#flush();
  }

  async close(): Promise<void> {
    this.#flush();
    if (this.#mainIsOpen) this.#queue(() => appendFile(this.#path, "]"));
    this.#mainIsOpen = false;
    await this.#writing;
  }

  #flush(): void {
    if (this.#records.length === 0) return;
    const text = this.#records.join(",");
    this.#records = [];
    this.#length = this.#requests = 0;
    if (this.#numbered) {
      const path = `${this.#path}.${this.#nextIndex++}`;
      return this.#queue(() => writeFile(path, `[${text}]`));
    }
    this.#queue(this.#mainIsOpen ? () => appendFile(this.#path, `,${text}`) : () => writeFile(this.#path, `[${text}`));
    this.#mainIsOpen = true;
  }

  #queue(write: () => Promise<void>): void {
    this.#writing = this.#writing
      .then(write)
      .catch((error: unknown) => this.#log.error(`Could not write the trace file: ${messageOf(error)}`));
  }
}

function toRecords({ id, parentId, model, version, requestId, timestamps, tensors }: RequestTrace): object[] {
  return [
    { id, model_name: model, model_version: Number(version), request_id: requestId || undefined, parent_id: parentId },
    ...timestamps.map(({ name, atMs }) => ({ id, timestamps: [{ name, ns: Math.round(atMs * 1e6) }] })),
    ...tensors.map((tensor) => ({ id, ...tensor })),
  ];
}
