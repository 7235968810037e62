import type { InferenceError, Tensors } from "@x/protocol";
import { clockMs, mapValues, toInferenceError } from "@x/protocol/internal";
import type { JobResponse } from "@x/runtime/internal";
import type { ResponseCache } from "../scheduling/index.js";
import type { RequestJob } from "./request-job.js";
import { reshape } from "./reshape.js";

/** Hands jobs to their schedulers in the order in which they came, although some must first wait for their inputs. */
export class Intake {
  readonly #cache: ResponseCache | undefined;
  /** The last job that is waiting in each line. A line is a sequence, or a model's requests outside any. */
  readonly #lines = new Map<string, Promise<void>>();

  constructor(cache: ResponseCache | undefined) {
    this.#cache = cache;
  }

  /** Throws a refusal that is known at once. Any later one finishes the job. `delay` is an injected fault. */
  submit(job: RequestJob, inputs: Tensors | Promise<Tensors>, delay?: Promise<void>): void {
    if (!(inputs instanceof Promise) && !delay && this.#lines.size === 0) return this.#enqueue(job, inputs);
    const ahead = this.#lines.get(lineOf(job));
    if (!(inputs instanceof Promise) && !delay && !ahead) return this.#enqueue(job, inputs);
    const done = Promise.allSettled([inputs, delay, ahead])
      .then(async () => {
        let read: Tensors;
        try {
          await delay;
          read = await inputs;
          job.call.cancellation.throwIfCancelled();
        } catch (error) {
          loseStep(job, toInferenceError(error));
          throw error;
        }
        this.#enqueue(job, read);
      })
      .catch((error: unknown) => job.finish(toInferenceError(error)));
    // A delayed request holds up only its own sequence, as a slow model would.
    if (job.request.sequence ?? !delay) this.#putLast(lineOf(job), done);
  }

  /** Notes a job that was refused before it came here. Steps that came before it still run. */
  refuse(job: RequestJob, error: InferenceError): void {
    if (!job.request.sequence) return;
    const ahead = this.#lines.get(lineOf(job));
    if (!ahead) return loseStep(job, error);
    const done = ahead.then(() => loseStep(job, error));
    this.#putLast(lineOf(job), done);
  }

  #putLast(line: string, work: Promise<void>): void {
    const done = work.then(() => {
      if (this.#lines.get(line) === done) this.#lines.delete(line);
    });
    this.#lines.set(line, done);
  }

  #enqueue(job: RequestJob, inputs: Tensors): void {
    const { model } = job;
    job.call.cancellation.throwIfCancelled();
    if (inputs !== job.request.inputs) job.request = { ...job.request, inputs };
    job.trace?.addTensors("TENSOR_QUEUE_INPUT", inputs);
    if (this.#cache && model.config.responseCache?.enable && answerFromCache(job, this.#cache)) return;
    if (model.signature.reshapesInputs) {
      const reshaped = mapValues(inputs, (tensor, name) => {
        const { shape, modelShape } = model.signature.inputs.get(name)!;
        return modelShape ? reshape(tensor, shape, modelShape) : tensor;
      });
      job.request = { ...job.request, inputs: reshaped };
    }
    job.times.queueStart = clockMs();
    model.scheduler.enqueue(job);
  }
}

function lineOf({ model, request: { sequence } }: RequestJob): string {
  return `${model.copy} ${typeof sequence?.id === "string"} ${sequence?.id}`;
}

/** Steps may be on their way behind one that came on a stream or was given up. Any other can be sent again. */
function loseStep({ model, request, call }: RequestJob, error: InferenceError): void {
  if (call.pace ?? call.cancellation.reason) model.scheduler.loseStep?.(request, error);
}

function answerFromCache(job: RequestJob, cache: ResponseCache): boolean {
  // Only a scheduler can make a request wait for its caller.
  if (job.call.pace?.holdBack()) return false;
  const startMs = clockMs();
  const key = cache.keyOf(String(job.model.copy), job.request);
  const hit = cache.get(key);
  const store = hit ? undefined : (response: JobResponse) => cache.set(key, response);
  job.cacheLookup = { durationMs: clockMs() - startMs, store };
  if (!hit) return false;
  void job.send(hit);
  job.finish();
  return true;
}
