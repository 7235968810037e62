import type { ModelConfig, SequenceId } from "@x/protocol";
import { within } from "@x/protocol/internal";
import type { ModelSource } from "../contracts/source.js";
import type { ModelInstance } from "../contracts/instance.js";
import type { Job } from "../contracts/job.js";
import type { Logger } from "../contracts/logger.js";
import type { ModelContext } from "./context.js";
import { type ModelCode, placeOf } from "./declarations.js";
import { abandonedCall, ModelRun } from "./execution.js";
import { ignore } from "./failures.js";
import type { InstanceScope, ServerAccess } from "./instance-scope.js";
import { createModelLog } from "./log.js";
import { createModelMetrics, type MetricStore } from "./metrics.js";
import { OutputReader } from "./outputs.js";
import { SequenceStates } from "./sequence-states.js";
import { FINALIZE_TIMEOUT_MS, sharedProbe } from "./waiting.js";

const DECOUPLED_CONCURRENCY = 1024;

/** What a runner needs besides its model. */
export interface RunnerOptions extends ServerAccess {
  readonly source: ModelSource;
  readonly config: ModelConfig;
  readonly instanceName: string;
  readonly log: Logger;
  readonly metrics: MetricStore;
}

/** Runs one instance of a model in this process, be that the server or a model process. */
export class ModelRunner implements ModelInstance {
  readonly name: string;
  readonly concurrency: number;
  readonly takes: ModelInstance["takes"];
  readonly available = true;
  readonly isReady = sharedProbe(() => this.#askReady());
  readonly #scope: InstanceScope;
  #phase = "initialize";
  #closed: Promise<void> | undefined;

  constructor({ definition, takes }: ModelCode, options: RunnerOptions) {
    const { config, source } = options;
    const decoupled = config.modelTransactionPolicy?.decoupled ?? false;
    this.name = options.instanceName;
    this.concurrency = definition.concurrency ?? (decoupled ? DECOUPLED_CONCURRENCY : 1);
    this.takes = takes;
    this.#scope = {
      definition,
      decoupled,
      server: options,
      context: createContext(options, () => this.#phase),
      outputs: new OutputReader(config, options.inline),
      abandoned: abandonedCall(source.name),
      states: config.sequenceBatching && takes !== "tensors" ? new SequenceStates(source.name) : undefined,
    };
  }

  /** Rejects with whatever the model's `initialize` throws. */
  async initialize(): Promise<void> {
    await this.#scope.definition.initialize?.(this.#scope.context);
    this.#phase = "outside execute";
  }

  onAvailabilityChange(): () => void {
    return ignore;
  }

  execute(jobs: readonly Job[]): Promise<void> {
    return new ModelRun(jobs, this.#scope).run();
  }

  dropSequence(id: SequenceId): void {
    this.#scope.states?.drop(id);
  }

  close(): Promise<void> {
    const { log } = this.#scope.context;
    this.#phase = "finalize";
    return (this.#closed ??= within(FINALIZE_TIMEOUT_MS, this.#finalize(), () =>
      log.error(`finalize did not end within ${FINALIZE_TIMEOUT_MS} ms`),
    ));
  }

  async #askReady(): Promise<boolean> {
    const { definition, context } = this.#scope;
    try {
      const answer: unknown = definition.isReady ? await definition.isReady(context) : true;
      if (typeof answer !== "boolean") context.log.error("isReady must return a boolean, but returned", answer);
      return answer === true;
    } catch (thrown) {
      context.log.error("isReady threw:", thrown);
      return false;
    }
  }

  async #finalize(): Promise<void> {
    const { definition, context } = this.#scope;
    try {
      await definition.finalize?.(context);
    } catch (thrown) {
      context.log.error("finalize threw:", thrown);
    }
  }
}

function createContext(options: RunnerOptions, phase: () => string): ModelContext {
  const { source, config, instanceName } = options;
  return {
    ...placeOf(source),
    instanceName,
    config: options.inline ? structuredClone(config) : config,
    log: createModelLog(options.log, instanceName),
    metrics: createModelMetrics(options.metrics, instanceName, source.version),
    get client() {
      return options.createClient(source.name, options, {
        get refusal() {
          return `from ${phase()}; only the context.client that execute gets can make calls`;
        },
      });
    },
  };
}
