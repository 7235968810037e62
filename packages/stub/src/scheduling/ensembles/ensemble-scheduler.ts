import type { InferRequest } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import type { Job } from "@x/runtime/internal";
import type { PinnedModel, Scheduler, SchedulerOptions } from "../../contracts/scheduler.js";
import { Activity } from "../dispatch/activity.js";
import { closedError } from "../dispatch/errors.js";
import { endCompute } from "../dispatch/execution.js";
import { QueueBudget } from "../dispatch/queue-budget.js";
import { EnsembleRun, inEnsemble } from "./ensemble-run.js";
import { stepsOf, stepVersion } from "./graph.js";
import { makePlan, neededFor, type Plan } from "./plan.js";
import { StepGate } from "./step-gate.js";

const REMEMBERED_ROUTES = 64;

/** The way to one set of outputs. */
interface Route {
  readonly steps: readonly number[];
  /** By which steps are decoupled, since a reload can change that. */
  readonly plans: Map<string, Plan>;
}

/** Runs an ensemble's steps through their own models' schedulers. It has no instances. */
export class EnsembleScheduler implements Scheduler {
  readonly #options: SchedulerOptions;
  readonly #gates: readonly StepGate[];
  readonly #routes = new Map<string, Route>();
  readonly #activity = new Activity();
  #closed = false;

  constructor(options: SchedulerOptions) {
    const { config, limits } = options;
    const limit = config.ensembleScheduling!.maxInflightRequests;
    const budget = new QueueBudget(config.name, limits);
    this.#options = options;
    this.#gates = limit > 0 ? stepsOf(config).map(({ modelName }) => new StepGate(modelName, limit, budget)) : [];
  }

  enqueue(job: Job): void {
    const { config } = this.#options;
    if (this.#closed) throw closedError(config.name);
    job.call.cancellation.throwIfCancelled();
    const route = this.#routeTo(job.outputNames);
    const models = this.#pin(route.steps);
    const decoupled = route.steps.filter((index) => models.get(index)!.config.modelTransactionPolicy?.decoupled);
    let plan = route.plans.get(decoupled.join());
    if (!plan) {
      plan = makePlan(config, job.outputNames, (index) => decoupled.includes(index));
      route.plans.set(decoupled.join(), plan);
    }
    this.#activity.begin();
    job.times.computeStart = clockMs();
    void new EnsembleRun(job, { config, plan, models, gates: this.#gates }).run((error) => {
      for (const model of models.values()) model.release();
      endCompute(job.times);
      if (!error) this.#options.onExecution(job.batchSize, job.times);
      job.finish(error);
      this.#activity.end();
    });
  }

  setInstances(): Promise<void> {
    return Promise.resolve();
  }

  /** The steps' models know which sequences are live, and refuse a step of any other. */
  hasSequence({ sequence }: InferRequest): boolean {
    return sequence !== undefined && !sequence.start;
  }

  idle(): Promise<void> {
    return this.#activity.idle();
  }

  close(): void {
    this.#closed = true;
  }

  #routeTo(outputs: readonly string[]): Route {
    const key = JSON.stringify(outputs);
    let route = this.#routes.get(key);
    if (!route) {
      if (this.#routes.size >= REMEMBERED_ROUTES) this.#routes.clear();
      route = { steps: neededFor(this.#options.config, outputs).steps, plans: new Map() };
      this.#routes.set(key, route);
    }
    return route;
  }

  #pin(steps: readonly number[]): Map<number, PinnedModel> {
    const { config } = this.#options;
    const models = new Map<number, PinnedModel>();
    try {
      for (const index of steps) {
        const step = stepsOf(config)[index]!;
        models.set(index, this.#options.pin(step.modelName, stepVersion(step)));
      }
    } catch (thrown) {
      for (const model of models.values()) model.release();
      throw inEnsemble(config, thrown);
    }
    return models;
  }
}
