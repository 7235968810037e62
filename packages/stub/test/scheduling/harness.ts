import {
  Cancellation,
  DEFAULT_LIMITS,
  InferenceError,
  type InferRequest,
  type InferResponse,
  type Limits,
  type ModelConfig,
  type ModelConfigInit,
  type Tensor,
  tensor,
  type Tensors,
} from "@x/protocol";
import { Channel, deferred, toInferenceError } from "@x/protocol/internal";
import { createModelConfig } from "@x/protocol/config";
import { afterEach, beforeEach, vi } from "vitest";
import type { Job, ModelInstance, JobResponse, ServerCall } from "@x/runtime/internal";
import type { PinnedModel, Scheduler } from "../../src/contracts/scheduler.js";
import { createScheduler, validateScheduling } from "../../src/scheduling/index.js";

/** Runs each test of the file on a clock that only `advance` moves. */
export function useFakeClock(): void {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());
}

/** Lets everything happen that is due within `ms`. */
export async function advance(ms = 0): Promise<void> {
  await vi.advanceTimersByTimeAsync(ms);
}

/** Whole numbers below a bound, the same on every run. */
export function seededRandom(): (below: number) => number {
  let seed = 1;
  return (below) => (seed = (seed * 48_271) % 2_147_483_647) % below;
}

/** One INT32 row for each value. */
export function rows(...values: number[]): Tensor {
  return tensor(Int32Array.from(values), { shape: [values.length, 1] });
}

export function valuesOf(one: Tensor | undefined): number[] {
  return Array.from(one!.data as Int32Array, Number);
}

export function int32(name: string, dims = [-1]) {
  return { name, dataType: "TYPE_INT32", dims } as const;
}

export function reply(job: Job, outputs: Tensors): Promise<void> | undefined {
  return job.send({ outputs, parameters: {} });
}

/** What a fake model does with a job. The job is finished when it settles. */
export type Behaviour = (job: Job, instance: FakeInstance) => unknown;

export const echo: Behaviour = (job) => reply(job, { Y: job.request.inputs["X"]!.clone() });

export interface InstanceOptions {
  readonly takes?: ModelInstance["takes"];
  readonly concurrency?: number;
  readonly run?: Behaviour;
  /** Each execution waits for `release()`. */
  readonly held?: boolean;
}

export class FakeInstance implements ModelInstance {
  readonly name = "fake_0";
  readonly concurrency: number;
  readonly takes: ModelInstance["takes"];
  available = true;
  readonly executions: (readonly Job[])[] = [];
  readonly #inputs: Tensors[][] = [];
  readonly dropped: unknown[] = [];
  readonly #options: InstanceOptions;
  readonly #holds: (() => void)[] = [];
  readonly #listeners = new Set<() => void>();

  constructor(options: InstanceOptions = {}) {
    this.#options = options;
    this.concurrency = options.concurrency ?? 1;
    this.takes = options.takes ?? "request";
  }

  /** The values of one input in each execution so far. */
  seen(input = "X"): number[][] {
    return this.#inputs.map((batch) => batch.flatMap((inputs) => valuesOf(inputs[input])));
  }

  /** Lets held executions go, one after another. */
  async release(count = 1): Promise<void> {
    for (let done = 0; done < count; done++) {
      await advance();
      this.#holds.shift()?.();
    }
    await advance();
  }

  setAvailable(available: boolean): void {
    this.available = available;
    for (const listener of this.#listeners) listener();
  }

  onAvailabilityChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  async execute(jobs: readonly Job[]): Promise<void> {
    this.executions.push(jobs);
    this.#inputs.push(jobs.map((job) => job.request.inputs));
    if (this.#options.held) await new Promise<void>((resolve) => this.#holds.push(resolve));
    const answer = async (job: Job): Promise<void> => {
      try {
        if (!this.available) throw new InferenceError("INTERNAL", "the model process died");
        if ((await (this.#options.run ?? echo)(job, this)) === "again") job.reschedule!();
        else job.finish();
      } catch (thrown) {
        job.finish(toInferenceError(thrown));
      }
    };
    await Promise.all(jobs.map(answer));
  }

  isReady(): Promise<boolean> {
    return Promise.resolve(this.available);
  }

  dropSequence(id: unknown): void {
    this.dropped.push(id);
  }

  close(): Promise<void> {
    return Promise.resolve();
  }
}

/** A job that records what becomes of it. A refusal counts as its error. */
export class Sent implements Job {
  readonly request: InferRequest;
  readonly outputNames: readonly string[];
  readonly batchSize: number;
  readonly call: ServerCall;
  readonly times = { queueStart: 0, computeStart: 0, computeInputEnd: 0, computeOutputStart: 0, computeEnd: 0 };
  readonly responses: JobResponse[] = [];
  error: InferenceError | undefined;
  finishes = 0;
  onSend: ((response: JobResponse) => Promise<void> | undefined) | undefined;
  readonly #ended = deferred();

  constructor(config: ModelConfig, request: Partial<InferRequest>, call: Partial<ServerCall>) {
    this.request = { model: config.name, version: "1", id: "", inputs: {}, parameters: {}, ...request };
    this.outputNames = request.outputs ? Object.keys(request.outputs) : config.output.map(({ name }) => name);
    this.batchSize = config.maxBatchSize > 0 ? Object.values(this.request.inputs)[0]!.shape[0]! : 1;
    this.call = { cancellation: new Cancellation(), ...call };
  }

  get ended(): Promise<void> {
    return this.#ended.promise;
  }

  /** "pending", the error's code, or the values of `Y`. */
  get outcome(): string | number[] {
    if (this.finishes === 0) return "pending";
    return this.error?.code ?? this.responses.flatMap(({ outputs }) => valuesOf(outputs["Y"]));
  }

  cancel(): void {
    this.call.cancellation.cancel(new InferenceError("CANCELLED", "the caller left"));
  }

  send(response: JobResponse): Promise<void> | undefined {
    this.responses.push(response);
    return this.onSend?.(response);
  }

  finish(error?: InferenceError): void {
    if (this.finishes++ > 0) throw new Error("a job was finished twice");
    this.error = error;
    this.#ended.resolve();
  }
}

export function outcomes(jobs: readonly Sent[]): (string | number[])[] {
  return jobs.map((job) => job.outcome);
}

export interface ModelOptions extends InstanceOptions {
  readonly count?: number;
  readonly limits?: Partial<Limits>;
  readonly modelDirectory?: string;
  /** The models that an ensemble's steps may name. */
  readonly steps?: readonly TestModel[];
}

/** A scheduler with fake instances. It takes `X` and gives `Y` unless its config says otherwise. */
export class TestModel implements PinnedModel {
  readonly config: ModelConfig;
  readonly instances: FakeInstance[];
  readonly batchSizes: number[] = [];
  scheduler!: Scheduler;
  pins = 0;

  private constructor(config: ModelConfig, instances: FakeInstance[]) {
    this.config = config;
    this.instances = instances;
  }

  static async start(init: ModelConfigInit, options: ModelOptions = {}): Promise<TestModel> {
    const config = createModelConfig({ name: "m", input: [int32("X")], output: [int32("Y")], ...init });
    const [problem] = validateScheduling(config);
    if (problem) throw new Error(problem.message);
    const length = config.ensembleScheduling ? 0 : (options.count ?? 1);
    const model = new TestModel(
      config,
      Array.from({ length }, () => new FakeInstance(options)),
    );
    model.scheduler = await createScheduler({
      config,
      version: "1",
      modelDirectory: options.modelDirectory,
      instances: model.instances,
      limits: { ...DEFAULT_LIMITS, ...options.limits },
      log: console,
      onExecution: (batchSize) => model.batchSizes.push(batchSize),
      pin(name) {
        const step = options.steps?.find((candidate) => candidate.config.name === name);
        if (!step) throw new InferenceError("NOT_FOUND", `Request for unknown model: '${name}' is not found`);
        step.pins++;
        return step;
      },
    });
    return model;
  }

  get instance(): FakeInstance {
    return this.instances[0]!;
  }

  send(x: number | Tensor, request: Partial<InferRequest> = {}, call: Partial<ServerCall> = {}): Sent {
    const inputs = { X: typeof x === "number" ? rows(x) : x };
    return this.#enqueue(new Sent(this.config, { inputs, ...request }, call));
  }

  /** A model's own call: resolves with the answer's `Y`. */
  async callFrom(parent: Job, x: number, request: Partial<InferRequest> = {}): Promise<Tensor> {
    const sent = this.send(x, request, { parent });
    await sent.ended;
    if (sent.error) throw sent.error;
    return sent.responses[0]!.outputs["Y"]!;
  }

  admit(request: InferRequest, call: ServerCall) {
    const sent = new Sent(this.config, request, call);
    const responses = new Channel<InferResponse>({ capacity: 2 });
    sent.onSend = (response) => responses.push({ model: request.model, version: "1", id: "", ...response });
    const stopListening = call.cancellation.onCancel((reason) => responses.abort(reason));
    void this.#enqueue(sent).ended.then(() => {
      stopListening();
      responses.end(sent.error);
    });
    return { decoupled: this.config.modelTransactionPolicy?.decoupled === true, responses };
  }

  release(): void {
    this.pins--;
  }

  /** Whether `idle()` resolves without the clock moving. */
  async isIdle(): Promise<boolean> {
    let idle = false;
    void this.scheduler.idle().then(() => (idle = true));
    await advance();
    return idle;
  }

  #enqueue(sent: Sent): Sent {
    try {
      this.scheduler.enqueue(sent);
    } catch (thrown) {
      sent.finish(toInferenceError(thrown));
    }
    return sent;
  }
}

/** A step that maps its model's `X` and `Y`. */
export function step(modelName: string, from: string, to: string) {
  return { modelName, modelVersion: -1, inputMap: { X: from }, outputMap: { Y: to } };
}
