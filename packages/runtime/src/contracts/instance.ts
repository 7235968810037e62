import type { SequenceId } from "@x/protocol";
import type { Job } from "./job.js";

/** Hears what becomes of a job that an instance took early. */
export interface NextExecution {
  /** Its turn came at `startMs`. `executed` is what `execute` would have returned. */
  onStart(executed: Promise<void>, startMs: number): void;
  /** The process died before it began, even if its turn had come. Of several such jobs, the last is returned first. */
  onReturn(): void;
}

/** One running copy of a model, inline or in a model process. */
export interface ModelInstance {
  readonly name: string;
  /** How many executions may overlap. The scheduler keeps to it. */
  readonly concurrency: number;
  /**
   * What one execution takes.
   * - `"request"`: one job (a TypeScript `execute`). It may be a joined batch, unless the model is decoupled or has sequences.
   * - `"tensors"`: one job, which may be a joined batch even across sequences (ONNX).
   * - `"list"`: the batch's separate jobs (`executeBatch`).
   */
  readonly takes: "request" | "tensors" | "list";
  /** The id of its model process, while it has one. */
  readonly processId?: number | undefined;
  /** False from the death of its process until the restart. The scheduler gives it no work meanwhile. */
  readonly available: boolean;
  /** Calls `listener` whenever `available` changes. Returns a function that removes the listener. */
  onAvailabilityChange(listener: () => void): () => void;
  /** Runs one execution and finishes every job. Resolves when the model is free for another; never rejects. */
  execute(jobs: readonly Job[]): Promise<void>;
  /**
   * Takes a job while it is still busy, so that the model does not wait for the server between two short executions.
   * Returns false when that is not possible, or would gain nothing.
   */
  executeNext?(job: Job, next: NextExecution): boolean;
  /** Whether it is available and the model's own `isReady` agrees. Never rejects. */
  isReady(): Promise<boolean>;
  /** Drops the state object of a sequence that expired or was cancelled. Start and end flags need no such call. */
  dropSequence(id: SequenceId): void;
  /** Finalizes the model and ends its process. */
  close(): Promise<void>;
}
