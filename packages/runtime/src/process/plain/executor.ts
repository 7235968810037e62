import type { ModelConfig } from "@x/protocol";
import { toInferenceError } from "@x/protocol/internal";
import { jobsFor } from "../../batch/joined-job.js";
import { BatchLayout } from "../../batch/layout.js";
import type { ChannelEnd } from "../../channel/endpoint.js";
import type { JobMessage } from "../../channel/messages.js";
import { Signature } from "../../config/signature.js";
import type { ModelInstance } from "../../contracts/instance.js";
import { sequenceKey, type SequenceKey } from "../../model/sequence-states.js";
import { PlainJob } from "./job.js";
import { SequenceExpiry } from "./sequence-expiry.js";

/** Does for a plain host what the server's schedulers do: turns its batches into the executions that a model takes. */
export class PlainExecutor {
  readonly #instance: ModelInstance;
  readonly #signature: Signature;
  readonly #layout: BatchLayout;
  readonly #expiry: SequenceExpiry | undefined;
  /** Whether the model sees a batch's rows, and can tell a filler from a step. */
  readonly #takesFillers: boolean;
  /** The last execution of each sequence that has one open. */
  readonly #steps = new Map<SequenceKey, Promise<void>>();
  readonly #waiting: (() => void)[] = [];
  #running = 0;

  constructor(instance: ModelInstance, config: ModelConfig) {
    const controls = config.sequenceBatching?.controlInput.flatMap(({ control }) => control) ?? [];
    this.#instance = instance;
    this.#signature = new Signature(config);
    this.#layout = new BatchLayout(config, instance.takes);
    this.#expiry = config.sequenceBatching && new SequenceExpiry(config, instance);
    this.#takesFillers = instance.takes === "list" && controls.some(({ kind }) => kind === "CONTROL_SEQUENCE_READY");
  }

  receive(message: JobMessage, link: ChannelEnd): PlainJob {
    return new PlainJob(message, link, this.#signature);
  }

  /** Ends every job, and never rejects. */
  execute(jobs: readonly PlainJob[]): Promise<unknown> {
    if (this.#expiry) return this.#expiry.during(jobs, this.#executeSteps(jobs));
    return jobs.length === 1 ? this.#run(jobs) : Promise.all(this.#group(jobs).map((group) => this.#run(group)));
  }

  /** A host may batch requests that the model cannot take together, such as those whose parameters differ. */
  #group(jobs: readonly PlainJob[]): PlainJob[][] {
    const layout = this.#layout;
    if (!layout.batches) return jobs.map((job) => [job]);
    const groups: PlainJob[][] = [];
    for (const job of jobs) {
      const group = groups.find(([first]) => !layout.joins || layout.fits(first!, job));
      if (group) group.push(job);
      else groups.push([job]);
    }
    return groups;
  }

  /** A host that has several executions open may send a sequence's next step before the last has ended. */
  #executeSteps(jobs: readonly PlainJob[]): Promise<unknown> {
    const steps = jobs.filter((job) => !job.isFiller || this.#takesFillers);
    for (const filler of jobs.filter((job) => !steps.includes(job))) {
      void filler.send({ outputs: {}, parameters: {} });
      filler.finish();
    }
    const executions = this.#group(steps).map((group) => {
      const keys = group.flatMap(({ request }) => (request.sequence ? [sequenceKey(request.sequence.id)] : []));
      const earlier = keys.flatMap((key) => this.#steps.get(key) ?? []);
      const run = earlier.length > 0 ? Promise.all(earlier).then(() => this.#run(group)) : this.#run(group);
      const execution: Promise<void> = run.then(() => {
        for (const key of keys) if (this.#steps.get(key) === execution) this.#steps.delete(key);
      });
      for (const key of keys) this.#steps.set(key, execution);
      return execution;
    });
    return Promise.all(executions);
  }

  /** One batch of the host's may be several executions, so the model's `concurrency` is kept to here as well. */
  async #run(group: readonly PlainJob[]): Promise<void> {
    if (this.#running < this.#instance.concurrency) this.#running++;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      await this.#instance.execute(jobsFor(group, this.#layout));
    } catch (thrown) {
      for (const job of group) job.finish(toInferenceError(thrown));
    }
    const next = this.#waiting.shift();
    if (next) next();
    else this.#running--;
  }
}
