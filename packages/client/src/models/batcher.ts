import { Cancellation, InferenceError, type InferResponse, type Tensors } from "@x/protocol";
import {
  type Deferred,
  deferred,
  invalidArgument,
  mapValues,
  toInferenceError,
  totalByteSize,
} from "@x/protocol/internal";
import type { Call, CallSettings } from "../calls/call.js";
import type { Dispatcher } from "../calls/dispatcher.js";
import { startTimer } from "../calls/timing.js";
import { checkDuration, checkOptionNames } from "../options/check.js";
import type { CallOptions } from "../options/types.js";
import { coerceInputs } from "./coerce.js";
import type { ModelDescription } from "./description.js";
import {
  type BatchingOptions,
  type BatchPlan,
  checkRows,
  joinTensors,
  planBatches,
  rowCount,
  sliceTensors,
  withFreeRows,
} from "./rows.js";
import type { ModelInputs, ModelResponse, ModelSignature, OutputName } from "./signature.js";

/** The options of a {@link Batcher}. `signal` and `timeoutMs` apply to each call that has none of its own. */
export interface BatcherOptions<Name extends string = string> extends BatchingOptions<Name> {
  /** How long a call waits for others to join it. 2 by default. */
  readonly maxDelayMs?: number | undefined;
}

/** The options of one call of a {@link Batcher}. */
export type BatchedCallOptions = Pick<CallOptions, "signal" | "timeoutMs">;

interface Entry {
  readonly call: Call;
  readonly inputs: Tensors;
  readonly rows: number;
  readonly result: Deferred<InferResponse>;
}

/** Calls whose rows have the same shapes, and so can be joined. */
interface Batch {
  readonly key: string;
  readonly entries: Entry[];
  rows: number;
  bytes: number;
  timer: NodeJS.Timeout | undefined;
}

const CALL_NAMES = new Set(["signal", "timeoutMs"]);
/** The failures that one caller's values can cause. */
const MAY_BE_ONE_CALLER = new Set(["INVALID_ARGUMENT", "OUT_OF_RANGE", "INTERNAL", "UNKNOWN"]);

/**
 * Merges small concurrent calls into one request. One caller's abort or bad input does not fail the others: when the
 * model rejects a merged request, the batcher splits it in half and resends each half, until it has isolated the call
 * that caused the error.
 */
export class Batcher<
  Signature extends ModelSignature = ModelSignature,
  Name extends OutputName<Signature> = OutputName<Signature>,
> implements AsyncDisposable {
  readonly #dispatcher: Dispatcher;
  readonly #model: ModelDescription;
  readonly #options: CallSettings;
  readonly #plan: BatchPlan;
  readonly #maxDelayMs: number;
  /** Batches that more calls can join. */
  readonly #open = new Map<string, Batch>();
  /** Batches that are full or have waited long enough, oldest first. */
  readonly #due = new Set<Batch>();
  readonly #running = new Set<Promise<void>>();
  #closed = false;

  /** @internal */
  constructor(dispatcher: Dispatcher, model: ModelDescription, options: BatcherOptions) {
    this.#dispatcher = dispatcher;
    this.#plan = planBatches(model, options, dispatcher.settings.limits.maxMessageBytes);
    this.#model = withFreeRows(model);
    this.#options = options;
    this.#maxDelayMs = checkDuration(options.maxDelayMs, "maxDelayMs") ?? 2;
  }

  /** Runs the model on one sample, or a few rows. The inputs are copied at once, and the result has only these rows. */
  async infer(
    inputs: ModelInputs<Signature>,
    options: BatchedCallOptions = {},
  ): Promise<ModelResponse<Signature, Name>> {
    if (this.#closed) throw new InferenceError("FAILED_PRECONDITION", "the batcher is closed; make a new one");
    checkOptionNames(options, CALL_NAMES, "batcher.infer");
    // A caller who aborts has its arrays back while the merged request is still on its way.
    const tensors = mapValues(coerceInputs(this.#model, inputs, "sample"), (tensor) => tensor.clone());
    const rows = rowCount(tensors);
    if (rows < 1 || rows > this.#plan.batchSize) {
      throw invalidArgument(`a batcher's call has 1 to ${this.#plan.batchSize} rows, but got ${rows}; use inferBatch`);
    }
    const { signal = this.#options.signal, timeoutMs = this.#options.timeoutMs } = options;
    const call = this.#dispatcher.begin("batcher.infer", this.#model.model, { signal, timeoutMs });
    const result = deferred<InferResponse>();
    call.cancellation.onCancel(result.reject);
    call.onClosing = () => this.flush();
    if (!call.cancellation.reason) this.#add({ call, inputs: tensors, rows, result });
    try {
      const response = await result.promise;
      call.finish();
      return response as ModelResponse<Signature, Name>;
    } catch (error) {
      call.finish(toInferenceError(error));
      throw error;
    }
  }

  /** Sends what is waiting, without waiting for more. */
  flush(): void {
    for (const batch of this.#open.values()) this.#markDue(batch);
  }

  /** Sends what is waiting, and resolves when every call has its result. Later calls fail. */
  async close(): Promise<void> {
    this.#closed = true;
    this.flush();
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #add(entry: Entry): void {
    const { batchSize, maxBatchBytes } = this.#plan;
    const key = layoutOf(entry.inputs);
    const bytes = totalByteSize(entry.inputs);
    let batch = this.#open.get(key);
    if (batch && (batch.rows + entry.rows > batchSize || batch.bytes + bytes > maxBatchBytes)) {
      this.#seal(batch);
      batch = undefined;
    }
    if (!batch) {
      const fresh: Batch = { key, entries: [], rows: 0, bytes: 0, timer: undefined };
      fresh.timer = startTimer(() => this.#markDue(fresh), this.#maxDelayMs);
      this.#open.set(key, (batch = fresh));
    }
    batch.entries.push(entry);
    batch.rows += entry.rows;
    batch.bytes += bytes;
    if (batch.rows >= batchSize) this.#seal(batch);
  }

  #seal(batch: Batch): void {
    this.#open.delete(batch.key);
    this.#markDue(batch);
  }

  /** A batch that is due stays open while it waits for its turn, so batches grow with the load. */
  #markDue(batch: Batch): void {
    clearTimeout(batch.timer);
    this.#due.add(batch);
    this.#sendDue();
  }

  #sendDue(): void {
    for (const batch of this.#due) {
      if (this.#running.size >= this.#plan.concurrency) return;
      this.#due.delete(batch);
      if (this.#open.get(batch.key) === batch) this.#open.delete(batch.key);
      const task: Promise<void> = this.#send(batch.entries).then(() => {
        this.#running.delete(task);
        this.#sendDue();
      });
      this.#running.add(task);
    }
  }

  async #send(all: readonly Entry[]): Promise<void> {
    const entries = all.filter(({ call }) => !call.cancellation.reason);
    if (entries.length === 0) return;
    try {
      share(await this.#request(entries), entries);
    } catch (thrown) {
      const error = toInferenceError(thrown);
      const mayBeOneCaller = error.delivery === "answered" && MAY_BE_ONE_CALLER.has(error.code);
      if (entries.length === 1 || !mayBeOneCaller) return entries.forEach(({ result }) => result.reject(error));
      const half = entries.length >> 1;
      await this.#send(entries.slice(0, half));
      await this.#send(entries.slice(half));
    }
  }

  /** The merged request lasts for as long as any of its callers wants it. */
  async #request(entries: readonly Entry[]): Promise<InferResponse> {
    const cancellation = new Cancellation();
    let interested = entries.length;
    const leave = (reason: InferenceError): void => {
      if (--interested === 0) cancellation.cancel(reason);
    };
    for (const { call } of entries) call.cancellation.onCancel(leave);
    const parts = entries.map(({ inputs }) => inputs);
    const request = { ...this.#plan.template, inputs: joinTensors(parts, "input") };
    const options = { ...this.#options, signal: cancellation.signal, timeoutMs: Infinity };
    return checkRows(await this.#dispatcher.part("infer", request, options), rowCount(request.inputs));
  }
}

/** Gives each caller a copy of its rows: a view would show, and pin, the other callers' results. */
function share(response: InferResponse, entries: readonly Entry[]): void {
  if (entries.length === 1) return entries[0]!.result.resolve(response);
  let start = 0;
  for (const { rows, result } of entries) {
    const outputs = mapValues(sliceTensors(response.outputs, start, (start += rows)), (tensor) => tensor.clone());
    result.resolve({ ...response, parameters: { ...response.parameters }, outputs });
  }
}

function layoutOf(inputs: Tensors): string {
  const names = Object.keys(inputs).sort();
  return JSON.stringify(names.map((name) => [name, inputs[name]!.datatype, inputs[name]!.shape.slice(1)]));
}
