import { isDeepStrictEqual } from "node:util";
import type { ModelConfig } from "@x/protocol";
import { clockMs, quote } from "@x/protocol/internal";
import {
  type ModelHost,
  type ModelInstance,
  type ModelSource,
  type OpenedModel,
  planInstances,
} from "@x/runtime/internal";
import type { PinnedModel } from "../contracts/scheduler.js";
import { ModelStats } from "../observability/model-stats.js";
import { createScheduler, warmUp } from "../scheduling/index.js";
import type { LinkedPlan } from "./dependencies.js";
import { ImportedFiles } from "./imported-files.js";
import { closeAll, LoadedModel } from "./loaded-model.js";
import type { VersionPlan } from "./model-plan.js";
import { prepareConfig } from "./prepare-config.js";
import { formatFinding } from "./problems.js";
import type { RepositorySettings } from "./settings.js";

/** What a model's processes report about it. */
export type ModelEvents = Required<Pick<ModelHost, "onImports" | "onRestart">>;

/** One attempt to load a version. */
export interface VersionLoad {
  readonly plan: LinkedPlan;
  readonly versionPlan: VersionPlan;
  /** The copy that is serving. */
  readonly current: LoadedModel | undefined;
  /** An ensemble's steps, in order. */
  readonly steps: readonly LoadedModel[];
  /** Is given the files that this version imports, whether or not it loads. */
  readonly watch: (imports: ImportedFiles) => void;
  readonly onRestart: () => void;
}

/** What loading needs from the rest of the server. */
export interface LoadEnvironment {
  readonly settings: RepositorySettings;
  readonly log: ModelHost["log"];
  open(id: string, source: ModelSource, events: ModelEvents): Promise<OpenedModel>;
  /** Holds a model for an ensemble's step. */
  pin(id: string, version: string): PinnedModel;
  onLoaded(model: LoadedModel): void;
  /** Called when a change to a model is over and nothing of it is loading, with the instances that it has left. */
  onSettled(id: string, instances: readonly { readonly version: string; readonly name: string }[]): void;
}

/** A version that is ready to serve, and has changed nothing yet. */
export interface StagedVersion {
  readonly model: LoadedModel;
  readonly warnings: readonly string[];
  commit(): void;
  discard(): Promise<void>;
}

/** Gets a version ready under a plan. `current` is kept, with its instances changed in place, where that is enough. */
export async function stageVersion(load: VersionLoad, environment: LoadEnvironment): Promise<StagedVersion> {
  const { plan, versionPlan, current } = load;
  const sansInstances = (config: ModelConfig) => ({ ...config, instanceGroup: [], versionPolicy: undefined });
  const isReusable =
    current?.opened &&
    current.fingerprint === versionPlan.fingerprint &&
    !current.imports.haveChanged() &&
    isDeepStrictEqual(sansInstances(current.plan.config), sansInstances(plan.config));
  const imports = isReusable ? current.imports : new ImportedFiles();
  load.watch(imports);
  return isReusable ? stageInPlace(plan, versionPlan, current, environment) : stageCopy(load, imports, environment);
}

async function stageCopy(
  load: VersionLoad,
  imports: ImportedFiles,
  environment: LoadEnvironment,
): Promise<StagedVersion> {
  // Taken apart, so that no closure below keeps the copy that this one replaces alive.
  const { plan, versionPlan, steps, onRestart } = load;
  const { settings, log } = environment;
  const { source, version } = versionPlan;
  const startMs = clockMs();
  const events: ModelEvents = { onImports: (files) => imports.add(files), onRestart };
  const opened = source && (await environment.open(plan.id, source, events));
  let instances: ModelInstance[] = [];
  try {
    const { config, labels, notes, ...prepared } = prepareConfig(
      plan,
      versionPlan,
      { declared: opened?.declared, steps },
      settings,
    );
    const names = planInstances(config).map(({ name }) => name);
    if (opened) instances = await startInstances(opened, names, config, version, plan.directory);
    const stats = new ModelStats();
    const scheduler = await createScheduler({
      config,
      version,
      modelDirectory: plan.directory,
      instances: working(instances, config),
      limits: settings.limits,
      log,
      pin: (name, stepVersion) =>
        environment.pin(plan.dependencies.find((step) => step.name === name)?.id ?? name, stepVersion),
      onExecution: (batchSize, times) => stats.recordExecution(batchSize, times),
    });
    stats.loadMs = clockMs() - startMs;
    const model = new LoadedModel({ plan, versionPlan, config, labels, stats, scheduler, opened, instances, imports });
    const warnings = prepared.warnings.map(formatFinding);
    if (config.responseCache?.enable && !settings.hasCache) {
      warnings.push(
        "its response cache is off, because the server has none; pass --cache-config=local,size=<bytes> or the cacheBytes option",
      );
    }
    const commit = (): void => {
      environment.onLoaded(model);
      for (const note of notes) log.info(`model ${quote(plan.name)} version ${version}: ${note}`);
      log.info(`successfully loaded ${quote(plan.name)} version ${version}`);
    };
    return { model, warnings, commit, discard: () => model.retire(false) };
  } catch (error) {
    await closeAll(instances);
    await opened?.close();
    throw error;
  }
}

async function stageInPlace(
  plan: LinkedPlan,
  versionPlan: VersionPlan,
  model: LoadedModel,
  { settings }: LoadEnvironment,
): Promise<StagedVersion> {
  const opened = model.opened!;
  const { config, warnings } = prepareConfig(plan, versionPlan, { declared: opened.declared }, settings);
  const isChanged = !isDeepStrictEqual(config, model.config);
  const names = planInstances(config).map(({ name }) => name);
  // An instance cannot move to another device.
  const before = planInstances(model.config);
  const staying = planInstances(config).filter(({ name, gpu }) =>
    before.some((old) => old.name === name && old.gpu === gpu),
  );
  const kept = model.instances.filter(({ name }) => staying.some((one) => one.name === name));
  const missing = names.filter((name) => !kept.some((instance) => instance.name === name));
  const added = await startInstances(opened, missing, config, model.version, plan.directory);
  const commit = (): void => {
    const dropped = model.instances.filter((instance) => !kept.includes(instance));
    Object.assign(model, { plan, config, instances: [...kept, ...added] });
    if (isChanged) model.dismiss(dropped, model.scheduler.setInstances(working(model.instances, config)));
  };
  return {
    model,
    warnings: isChanged ? warnings.map(formatFinding) : [],
    commit,
    discard: () => closeAll(added),
  };
}

/** Starts and warms up all of the instances, or none. */
async function startInstances(
  opened: OpenedModel,
  names: readonly string[],
  config: ModelConfig,
  version: string,
  modelDirectory: string | undefined,
): Promise<ModelInstance[]> {
  const started: ModelInstance[] = [];
  const results = await Promise.allSettled(
    names.map(async (name) => {
      const instance = await opened.createInstance(config, name);
      started.push(instance);
      await warmUp(instance, { config, version, modelDirectory });
    }),
  );
  const failure = results.find((result) => result.status === "rejected");
  if (!failure) return started.sort((a, b) => names.indexOf(a.name) - names.indexOf(b.name));
  await closeAll(started);
  throw failure.reason;
}

function working(instances: readonly ModelInstance[], config: ModelConfig): ModelInstance[] {
  const passive = new Set(planInstances(config).flatMap(({ name, passive }) => (passive ? [name] : [])));
  return instances.filter(({ name }) => !passive.has(name));
}
