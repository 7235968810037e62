import { clockMs } from "@x/protocol/internal";
import type { JobTimes } from "@x/runtime/internal";
import type { SchedulerOptions } from "../../contracts/scheduler.js";
import type { Task, TaskRun } from "./task.js";
import { Caller } from "./wait-graph.js";

/** Ends a job's timing, and fills in the steps that it did not reach or that nobody stamped. */
export function endCompute(times: JobTimes): void {
  times.computeEnd = clockMs();
  times.computeInputEnd ||= times.computeStart;
  times.computeOutputStart ||= times.computeEnd;
}

/** One run of a model on some tasks. It holds one of its instance's slots. */
export class Execution extends Caller implements TaskRun {
  readonly #options: SchedulerOptions;
  readonly #startMs: number;
  #batchSize = 0;
  #unfinished: number;
  #succeeded = false;

  constructor(options: SchedulerOptions, tasks: readonly Task[], startMs = clockMs()) {
    super(options.config.name, tasks[0]?.caller, true);
    this.#options = options;
    this.#startMs = startMs;
    this.#unfinished = tasks.length;
    for (const task of tasks) {
      task.runsIn = this;
      task.pace?.start();
      task.times.computeStart ||= this.#startMs;
      this.#batchSize += task.batchSize;
    }
  }

  /** Reports before the last answer leaves, so that a caller who has it finds it in the statistics. */
  onTaskEnd({ times }: Task, succeeded: boolean): void {
    endCompute(times);
    this.#succeeded ||= succeeded;
    if (--this.#unfinished > 0 || !this.#succeeded) return;
    // A rescheduled request keeps the start of its first execution.
    const computeStart = this.#startMs;
    const computeInputEnd = Math.max(times.computeInputEnd, computeStart);
    const own = times.computeStart === computeStart ? times : { ...times, computeStart, computeInputEnd };
    this.#options.onExecution(this.#batchSize, own);
  }
}
