import type { InferenceError, InferRequest, Limits, ModelConfig } from "@x/protocol";
import type { Job, JobTimes, Logger, ModelInstance, ServerCall } from "@x/runtime/internal";
import type { Admission } from "./service.js";

/** Keeps a stream's requests from running far ahead of the caller who reads their replies. */
export interface Pace {
  /** While the request must not start, a promise for the time to ask again. */
  holdBack(): Promise<void> | undefined;
  /** Notes that the request has started. */
  start(): void;
}

/** The call of a job that the core gives to a scheduler. */
export interface JobCall extends ServerCall {
  /** For a request on a stream, and for the steps of an ensemble that such a request runs. */
  readonly pace?: Pace | undefined;
}

/** A loaded model version that stays usable until it is released, whatever is reloaded meanwhile. */
export interface PinnedModel {
  readonly config: ModelConfig;
  admit(request: InferRequest, call: ServerCall): Admission;
  release(): void;
}

/** What `await createScheduler(options)` takes. It picks the kind of scheduler from the config. */
export interface SchedulerOptions {
  readonly config: ModelConfig;
  readonly version: string;
  /** For initial states. Absent for an inline model. */
  readonly modelDirectory: string | undefined;
  /** Initialized and warmed up. None for an ensemble. */
  readonly instances: readonly ModelInstance[];
  readonly limits: Limits;
  readonly log: Logger;
  /** How long queued work waits for a dead instance to restart. 15 seconds by default. */
  readonly restartWaitMs?: number | undefined;
  /** For an ensemble's steps. Throws the lookup error. `version` is `""` for the latest. */
  pin(model: string, version: string): PinnedModel;
  /** Reports one execution, for the statistics. */
  onExecution(batchSize: number, times: JobTimes): void;
}

/** Decides when and where one model version's jobs run. */
export interface Scheduler {
  /** Takes a job and sees that it is finished, or throws when it is refused: a full queue, a bad sequence, a cycle. */
  enqueue(job: Job): void;
  /** Changes the instances in place. Resolves when those left out are idle and have no live sequence. */
  setInstances(instances: readonly ModelInstance[]): Promise<void>;
  /** Whether a sequence is live here. Such a sequence may go on while the server shuts down. */
  hasSequence(request: InferRequest): boolean;
  /** Ends the sequence of a step that was lost on its way here, so that the steps behind it fail. */
  loseStep?(request: InferRequest, error: InferenceError): void;
  /** Resolves when no job is queued or running, and no sequence is live. */
  idle(): Promise<void>;
  /** Fails whatever is still queued and stops all timers. The caller closes the instances. */
  close(): void;
}
