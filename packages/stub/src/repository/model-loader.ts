import { InferenceError } from "@x/protocol";
import { messageOf, quote } from "@x/protocol/internal";
import { checkForCycle, type LinkedPlan, linkPlan, missingDependency } from "./dependencies.js";
import type { ImportedFiles } from "./imported-files.js";
import type { LoadedModel } from "./loaded-model.js";
import type { VersionPlan } from "./model-plan.js";
import type { ModelTable } from "./model-table.js";
import { formatFinding } from "./problems.js";
import { Semaphore } from "./semaphore.js";
import { type LoadEnvironment, type StagedVersion, stageVersion, type VersionLoad } from "./version-loader.js";

/** Why a model did not load. */
export interface LoadFailure {
  readonly error: InferenceError;
  /** Whether the only fault is a backend that this server lacks, for the model or for one of its steps. */
  readonly lacksBackend: boolean;
}

/** Carries out one model's plan or its unloading. Changes to the same model wait their turn. */
export class ModelLoader {
  /** The last plan of each model that is wanted, whether or not it is serving. */
  readonly wanted = new Map<string, LinkedPlan>();
  readonly #table: ModelTable;
  readonly #environment: LoadEnvironment;
  readonly #loads: Semaphore;
  readonly #turns = new Map<string, Semaphore>();
  readonly #lackingBackend = new Set<string>();
  /** What each model imported in its last load, even if that failed. */
  readonly #imports = new Map<string, ImportedFiles[]>();

  constructor(table: ModelTable, environment: LoadEnvironment) {
    this.#table = table;
    this.#environment = environment;
    this.#loads = new Semaphore(environment.settings.loadConcurrency);
  }

  /** Loads all of a plan's versions and swaps them in, or leaves what was serving as it is. */
  load(plan: LinkedPlan): Promise<LoadFailure | undefined> {
    return this.#inTurn(plan.id, () => this.#load(plan));
  }

  /** Loads an ensemble again after one of its models has changed, and takes it out of service if they no longer fit. */
  refresh(id: string): Promise<void> {
    return this.#inTurn(id, async () => {
      const linked = this.wanted.get(id);
      if (!linked) return;
      const plan = this.relink(linked);
      this.wanted.set(id, plan);
      const failure = await this.#load(plan);
      if (failure) return void this.#table.serve(plan, [], messageOf(failure.error.cause));
      for (const step of plan.dependencies.filter((step, index) => step.id !== linked.dependencies[index]!.id))
        this.#environment.log.warn(`ensemble ${quote(plan.name)} now uses ${quote(step.id)}`);
    });
  }

  /** A plan with its steps looked up again among the models that are present now. */
  relink(plan: LinkedPlan): LinkedPlan {
    return linkPlan(plan, (name) => this.#table.present(name).map(({ id }) => id));
  }

  /** Whether a file that a model imported in its last load has changed since. */
  hasChangedImports(id: string): boolean {
    return this.#imports.get(id)?.some((imports) => imports.haveChanged()) ?? false;
  }

  /** Takes a model out of service. The result resolves when it has been torn down too. */
  unload(id: string, name: string): Promise<{ readonly tornDown: Promise<void> }> {
    return this.#inTurn(id, async () => {
      if (this.wanted.delete(id)) this.#environment.log.info(`unloading ${quote(name)}`);
      this.#lackingBackend.delete(id);
      this.#imports.delete(id);
      return { tornDown: this.#settle(id, this.#table.remove({ id, name })) };
    });
  }

  #inTurn<T>(id: string, change: () => Promise<T>): Promise<T> {
    if (!this.#turns.has(id)) this.#turns.set(id, new Semaphore(1));
    return this.#turns.get(id)!.run(change);
  }

  /** Reports what is left of a model after `teardown`. It waits its turn, so that no load is half done. */
  async #settle(id: string, teardown?: Promise<unknown>): Promise<void> {
    await teardown;
    await this.#inTurn(id, async () => {
      const copies = this.#table.all().filter(({ plan }) => plan.id === id);
      const left = copies.flatMap(({ version, instances }) => instances.map(({ name }) => ({ version, name })));
      this.#environment.onSettled(id, left);
    });
  }

  async #load(plan: LinkedPlan): Promise<LoadFailure | undefined> {
    const { log } = this.#environment;
    const versions = plan.versions.map(({ version }) => version);
    this.#imports.set(plan.id, []);
    try {
      if (plan.missingBackend) throw new InferenceError("UNIMPLEMENTED", plan.missingBackend);
      checkForCycle(plan, (id) => this.wanted.get(id));
      const steps = plan.dependencies.map((_, index) => this.#findStep(plan, index));
      this.#table.markLoading(plan, versions);
      const staged = await this.#stageAll(plan, steps);
      const warnings = new Set([...plan.warnings.map(formatFinding), ...staged.flatMap((version) => version.warnings)]);
      for (const warning of warnings) log.warn(`model ${quote(plan.name)}: ${warning}`);
      for (const version of staged) version.commit();
      this.wanted.set(plan.id, plan);
      this.#lackingBackend.delete(plan.id);
      const models = staged.map(({ model }) => model);
      const teardowns = [this.#table.serve(plan, models), ...models.map((model) => model.whenDismissed())];
      void this.#settle(plan.id, Promise.all(teardowns));
      return undefined;
    } catch (cause) {
      const reason = messageOf(cause);
      const isServing = this.#table.serving(plan.id).length > 0;
      const lacksBackend =
        Boolean(plan.missingBackend) || plan.dependencies.some(({ id }) => this.#lackingBackend.has(id));
      if (!isServing) this.wanted.set(plan.id, plan);
      if (!isServing && lacksBackend) this.#lackingBackend.add(plan.id);
      this.#table.markFailed(plan, versions, reason, lacksBackend || isServing);
      void this.#settle(plan.id);
      const details = `failed to load ${quote(plan.name)}: ${reason}`;
      log[lacksBackend ? "warn" : "error"](details);
      return { error: new InferenceError("INVALID_ARGUMENT", details, { cause }), lacksBackend };
    }
  }

  #findStep(plan: LinkedPlan, index: number): LoadedModel {
    const { id, version } = plan.dependencies[index]!;
    const loaded = this.#table.serving(id);
    const step = version === "" ? loaded.at(-1) : loaded.find((model) => model.version === version);
    if (step) return step;
    throw missingDependency(plan, index, loaded.length > 0 ? "which is not loaded" : "which has no loaded version");
  }

  async #stageAll(plan: LinkedPlan, steps: readonly LoadedModel[]): Promise<StagedVersion[]> {
    const results = await Promise.allSettled(
      plan.versions.map((version) => this.#loads.run(() => this.#stage(plan, version, steps))),
    );
    const staged = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
    const failed = results.findIndex((result) => result.status === "rejected");
    if (failed < 0) return staged;
    await Promise.all(staged.map((version) => version.discard()));
    const cause: unknown = (results[failed] as PromiseRejectedResult).reason;
    if (results.length === 1) throw cause;
    throw new InferenceError("INVALID_ARGUMENT", `version ${plan.versions[failed]!.version}: ${messageOf(cause)}`, {
      cause,
    });
  }

  async #stage(plan: LinkedPlan, versionPlan: VersionPlan, steps: readonly LoadedModel[]): Promise<StagedVersion> {
    const load: VersionLoad = {
      plan,
      versionPlan,
      current: this.#table.serving(plan.id).find(({ version }) => version === versionPlan.version),
      steps,
      watch: (imports) => this.#imports.get(plan.id)!.push(imports),
      onRestart: this.#table.countRestart.bind(this.#table, plan.id),
    };
    for (let retries = this.#environment.settings.loadRetries; ; retries--) {
      try {
        return await stageVersion(load, this.#environment);
      } catch (error) {
        if (retries <= 0) throw error;
      }
    }
  }
}
