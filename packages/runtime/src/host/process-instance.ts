import { statSync } from "node:fs";
import type { ModelConfig, SequenceId } from "@x/protocol";
import { clockMs, messageOf, oneLine, quote } from "@x/protocol/internal";
import type { FileSource, SourceFile } from "../contracts/source.js";
import type { ModelHost } from "../contracts/host.js";
import type { ModelInstance, NextExecution } from "../contracts/instance.js";
import type { Job } from "../contracts/job.js";
import { ModelProcess } from "./model-process.js";
import { ReadinessProbe } from "./readiness-probe.js";

const FIRST_DELAY_MS = 100;
const LONGEST_DELAY_MS = 10_000;

/** What it takes to start an instance's process, the first time and after each death. */
export interface InstancePlan {
  readonly source: FileSource;
  readonly host: ModelHost;
  readonly config: ModelConfig;
  readonly instanceName: string;
  readonly takes: ModelInstance["takes"];
  readonly hasIsReady: boolean;
  readonly concurrency: number;
}

/** How long to wait before a restart, after so many lives in a row that did no work. */
export function restartDelayMs(failures: number): number {
  return Math.min(FIRST_DELAY_MS * 2 ** failures, LONGEST_DELAY_MS);
}

function fileStamp(path: string): string | undefined {
  try {
    const { size, mtimeMs } = statSync(path);
    return `${size} ${mtimeMs}`;
  } catch {
    return undefined;
  }
}

/** An instance that runs in a model process, and gets a new one whenever that dies. */
export class ProcessInstance implements ModelInstance {
  readonly name: string;
  readonly concurrency: number;
  readonly takes: ModelInstance["takes"];
  readonly #plan: InstancePlan;
  readonly #loadedFile: string | undefined;
  readonly #listeners = new Set<() => void>();
  readonly #sources: readonly SourceFile[];
  #probe: ReadinessProbe | undefined;
  #process: ModelProcess;
  #available = false;
  #failures = 0;
  #restartTimer: NodeJS.Timeout | undefined;
  #starting: ModelProcess | undefined;
  #closed: Promise<void> | undefined;

  /** Takes over a process whose model has been initialized. */
  constructor(plan: InstancePlan, process: ModelProcess) {
    this.name = plan.instanceName;
    this.concurrency = plan.concurrency;
    this.takes = plan.takes;
    this.#plan = plan;
    this.#sources = process.sources;
    // A graph is too large to keep a copy of.
    this.#loadedFile = plan.source.kind === "onnxruntime" ? fileStamp(plan.source.file) : undefined;
    this.#process = process;
    this.#adopt(process);
  }

  get available(): boolean {
    return this.#available;
  }

  get processId(): number | undefined {
    return this.#available ? this.#process.processId : undefined;
  }

  onAvailabilityChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  execute(jobs: readonly Job[]): Promise<void> {
    this.#probe?.prime();
    return this.#process.execute(jobs);
  }

  executeNext(job: Job, next: NextExecution): boolean {
    return this.concurrency === 1 && this.#process.executeNext(job, next);
  }

  isReady(): Promise<boolean> {
    return this.#available && this.#probe ? this.#probe.ask() : Promise.resolve(this.#available);
  }

  dropSequence(id: SequenceId): void {
    this.#process.dropSequence(id);
  }

  close(): Promise<void> {
    clearTimeout(this.#restartTimer);
    return (this.#closed ??= this.#starting ? this.#starting.stop() : this.#process.finalize());
  }

  #adopt(process: ModelProcess): void {
    const startMs = clockMs();
    this.#process = process;
    this.#probe = this.#plan.hasIsReady ? new ReadinessProbe(process) : undefined;
    process.onEnding = () => this.#setAvailable(false);
    process.onEnd = (error) => {
      if (process.hasWorked || clockMs() - startMs > LONGEST_DELAY_MS) this.#failures = 0;
      this.#restartLater(error.details);
    };
    this.#setAvailable(process.alive);
  }

  #setAvailable(available: boolean): void {
    if (this.#available === available) return;
    this.#available = available;
    for (const listener of this.#listeners) listener();
  }

  #restartLater(reason: string): void {
    if (this.#closed) return;
    const delayMs = restartDelayMs(this.#failures++);
    this.#plan.host.log.error(`${reason}; restarting it in ${delayMs} ms`);
    this.#plan.host.onRestart?.();
    this.#restartTimer = setTimeout(() => void this.#restart(), delayMs);
  }

  async #restart(): Promise<void> {
    const { source, host, config, instanceName } = this.#plan;
    try {
      const process = (this.#starting = new ModelProcess(source, host));
      process.name = instanceName;
      await process.load(this.#sources);
      await process.initialize(config);
      if (this.#closed) return;
      host.log.info(`model process ${quote(instanceName)} has been restarted`);
      if (this.#loadedFile && fileStamp(source.file) !== this.#loadedFile) {
        const change = `${oneLine(source.file)} has changed since the model was loaded`;
        host.log.warn(
          `${change}, and ${quote(instanceName)} now runs the new file; reload the model so that all instances do`,
        );
      }
      this.#starting = undefined;
      this.#adopt(process);
    } catch (thrown) {
      this.#starting = undefined;
      this.#restartLater(`model process ${quote(instanceName)} failed to restart: ${messageOf(thrown)}`);
    }
  }
}
