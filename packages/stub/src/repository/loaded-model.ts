import type { InferenceError, ModelConfig } from "@x/protocol";
import { type Deferred, deferred } from "@x/protocol/internal";
import { type ModelInstance, type OpenedModel, Signature } from "@x/runtime/internal";
import { ReplySize } from "../budget/reply-size.js";
import type { Scheduler } from "../contracts/scheduler.js";
import type { MeasuredModel } from "../observability/model-metrics.js";
import type { ModelStats } from "../observability/model-stats.js";
import { namespaceOf } from "./catalog.js";
import type { ImportedFiles } from "./imported-files.js";
import type { Labels } from "./labels.js";
import type { ModelPlan, VersionPlan } from "./model-plan.js";
import type { OverrideFolder } from "./overrides.js";

/** A request, or an ensemble's pin, that keeps a model from being torn down. */
export interface ModelUser {
  /** Whether it is a request that has not begun to run. */
  readonly isPending: boolean;
  abort(error: InferenceError): void;
}

/** What a {@link LoadedModel} is made of. */
export interface LoadedParts {
  readonly plan: ModelPlan;
  readonly versionPlan: VersionPlan;
  readonly config: ModelConfig;
  readonly labels: Labels;
  readonly stats: ModelStats;
  readonly scheduler: Scheduler;
  /** Absent for an ensemble. */
  readonly opened: OpenedModel | undefined;
  readonly instances: readonly ModelInstance[];
  readonly imports: ImportedFiles;
}

let lastCopy = 0;

/** One loaded copy of one version of a model. A reload makes another, and this one lives on until its users are done. */
export class LoadedModel implements MeasuredModel {
  readonly name: string;
  readonly version: string;
  readonly namespace: string | undefined;
  /** Tells this copy from every other, so that no cached response outlives a reload. */
  readonly copy = ++lastCopy;
  readonly signature: Signature;
  readonly replySize: ReplySize;
  readonly labels: Labels;
  readonly stats: ModelStats;
  readonly scheduler: Scheduler;
  readonly opened: OpenedModel | undefined;
  readonly fingerprint: string;
  readonly imports: ImportedFiles;
  // These three change in place when only the instances or the version policy do.
  plan: ModelPlan;
  config: ModelConfig;
  instances: readonly ModelInstance[];
  readonly #folder: OverrideFolder | undefined;
  readonly #users = new Set<ModelUser>();
  readonly #leaving = new Set<Promise<void>>();
  readonly #sequencesDropped = deferred();
  readonly #forced = deferred();
  #unused: Deferred<void> | undefined;
  #retired: Promise<void> | undefined;

  constructor({ plan, versionPlan, config, labels, stats, scheduler, opened, instances, imports }: LoadedParts) {
    this.name = plan.name;
    this.version = versionPlan.version;
    this.namespace = namespaceOf(plan);
    this.signature = new Signature(config);
    this.replySize = new ReplySize(this.signature);
    this.labels = labels;
    this.stats = stats;
    this.scheduler = scheduler;
    this.opened = opened;
    this.fingerprint = versionPlan.fingerprint;
    this.imports = imports;
    this.plan = plan;
    this.config = config;
    this.instances = instances;
    this.#folder = plan.override?.folder?.retain();
  }

  get isInUse(): boolean {
    return this.#users.size > 0;
  }

  get pendingCount(): number {
    let count = 0;
    for (const user of this.#users) if (user.isPending) count++;
    return count;
  }

  acquire(user: ModelUser): void {
    this.#users.add(user);
  }

  release(user: ModelUser): void {
    this.#users.delete(user);
    if (this.#users.size > 0 || !this.#unused) return;
    this.#unused.resolve();
    this.#unused = undefined;
  }

  /** Resolves when the model next has no user. */
  async whenUnused(): Promise<void> {
    if (this.isInUse) await (this.#unused ??= deferred()).promise;
  }

  /** Whether every instance passes its own check. */
  async isReady(): Promise<boolean> {
    return (await Promise.all(this.instances.map((instance) => instance.isReady()))).every(Boolean);
  }

  /** Closes instances that are no longer wanted, once the scheduler has `released` them. */
  dismiss(instances: readonly ModelInstance[], released: Promise<void>): void {
    const leaving = Promise.race([released, this.#forced.promise])
      .then(() => closeAll(instances))
      .finally(() => this.#leaving.delete(leaving));
    this.#leaving.add(leaving);
  }

  /** Resolves when the instances that have been dismissed so far are closed. */
  async whenDismissed(): Promise<void> {
    await Promise.all(this.#leaving);
  }

  /** Tears the model down after its last user, and after its live sequences if it `keepsSequences`. Never rejects. */
  retire(keepsSequences: boolean): Promise<void> {
    if (!keepsSequences) this.#sequencesDropped.resolve();
    return (this.#retired ??= this.#tearDown());
  }

  /** Fails every user with `error`, and lets the teardown go ahead without them. */
  abort(error: InferenceError): void {
    for (const user of this.#users) user.abort(error);
    this.#forced.resolve();
  }

  async #tearDown(): Promise<void> {
    const quiet = async (): Promise<void> => {
      do {
        await this.whenUnused();
        await Promise.race([this.scheduler.idle(), this.#sequencesDropped.promise]);
      } while (this.isInUse);
    };
    await Promise.race([quiet(), this.#forced.promise]);
    this.scheduler.close();
    this.#forced.resolve();
    await Promise.all([closeAll(this.instances), ...this.#leaving]);
    await Promise.allSettled([this.opened?.close(), this.#folder?.release()]);
  }
}

/** Closes every instance, whatever happens to the others. */
export async function closeAll(instances: readonly ModelInstance[]): Promise<void> {
  await Promise.allSettled(instances.map((instance) => instance.close()));
}
